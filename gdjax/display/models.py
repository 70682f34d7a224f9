"""How a fitted regression prints."""

from gdjax.display.layout import Heading, Report, Table, number, report_for
from gdjax.display.runs import outcome_of
from gdjax.messages import say
from gdjax.regression import Model

_MOST_ROWS = 40


@report_for(Model)
def model_report(model: Model) -> Report:
    outcome = outcome_of(model.run) + f" ({model.cause})" * (model.cause != "converged")
    loss = number(model.run.values[-1])
    if model.classes is None:
        heading = say("Linear model: {outcome}, loss {loss}", outcome=outcome, loss=loss)
    else:
        heading = say(
            "Logistic model of the chance of {label!r}: {outcome}, loss {loss}",
            label=model.classes.tolist()[1],
            outcome=outcome,
            loss=loss,
        )
    shown = list(zip(model.names, model.coefficients, strict=True))[:_MOST_ROWS]
    digits = 8 if model.run.x.dtype == float else 6  # float32 holds no more
    rows = [
        (name, number(value, digits))
        for name, value in [(say("intercept"), model.intercept), *shown]
    ]
    hidden = len(model.names) - len(shown)
    return [
        Heading(heading),
        Table(rows, ["", say("coefficient")]),
        say("The other {count:,} are in `coefficients`.", count=hidden) * bool(hidden),
        *model.notes,
    ]
