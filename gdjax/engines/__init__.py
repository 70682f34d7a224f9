"""The engines: descent, the gradient check and curvature, with the parts that they share."""
