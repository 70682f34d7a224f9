"""Linear and logistic regression by gradient descent."""
