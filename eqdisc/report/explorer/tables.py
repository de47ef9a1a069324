"""An equation for a table, in the explorer."""

from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd
from markupsafe import Markup

from eqdisc.discovery import Discovery
from eqdisc.discovery.result import editing
from eqdisc.discovery.result.refining import gp_parameter
from eqdisc.report import page
from eqdisc.report.components import plot_component, plot_partial_residuals
from eqdisc.report.explorer.adapter import Adapter, Item
from eqdisc.report.tables import equation_blocks, model_blocks, write_report

# Of each parameter, beside those that the equation has.
_MAX_COMPONENTS = 8
_PLOT_SIZE = (4.4, 3.2)


class TableAdapter(Adapter):
    """Its items are the GP's components and the equation's terms. A key is (parameter, inputs)."""

    result: Discovery
    ranking = "Sobol index"
    actions = ("keep", "drop", "candidate", "form", "fix", "search")

    def __init__(self, result: Discovery) -> None:
        self.result = result
        self.title = f"An equation for {result.target}"

    def equations(self) -> Markup:
        result = self.result
        status = page.lead(str(result.front.current.status))
        return Markup().join([status, *equation_blocks(result, result.chosen), *model_blocks(result)])

    def score(self) -> tuple[str, float]:
        if (score := self.result.held_out) and score.equation is not None:
            return f"Held-out NLL (the GP's is {score.gp:.4f})", score.equation
        nll = self.result.training_rows().problem.mean_nll(self.result.equation)
        assert nll is not None
        return "NLL on the training rows", nll

    def items(self) -> list[Item]:
        return list(self._components)

    @cached_property
    def _components(self) -> dict[Item, Any]:
        """The GP's component for each item, or None for a term of the equation that has none."""
        result = self.result
        assert result.model
        components: dict[Item, Any] = {}
        for index, parameter in enumerate(result.equation.likelihood.parameters):
            terms = {frozenset(inputs): inputs for inputs in editing.part_inputs(result.equation, index)}
            latent = gp_parameter(result, index)
            ranking = [component for component in result.model.components_ if component.parameter == latent]
            for rank, component in enumerate(ranking):
                in_equation = terms.pop(frozenset(component.inputs), None) is not None
                if rank < _MAX_COMPONENTS or in_equation:
                    sobol = component.index, component.share.lower, component.share.upper
                    components[_item(parameter.name, component.inputs, sobol, in_equation)] = component
            for inputs in terms.values():
                components[_item(parameter.name, inputs, (0.0, 0.0, 0.0), in_equation=True)] = None
        return components

    def plot(self, item: Item) -> Markup:
        component = self._components[item]
        if component is None:
            return page.paragraph("The GP has no component in just these inputs.")

        def draw(ax: Any) -> None:
            plot_partial_residuals(self.result, component, plot_component(self.result, component, ax))

        return page.figure(
            draw, "The component with its 95% band, and partial residuals in bins of rows.", _PLOT_SIZE
        )

    def candidates(self, item: Item) -> list[str]:
        parameter, inputs = item.key
        return self.result.formulas_for(inputs, parameter)

    def constants(self, item: Item) -> pd.DataFrame:
        constants = self.result.constants
        return constants[constants["parameter"] == item.key[0]].drop(columns="parameter")

    def steps(self) -> list[dict[str, Any]]:
        return list(self.result.steps)

    def steer(self, item: Item, action: str, value: Any) -> Self:
        parameter, inputs = item.key
        steps = {
            "keep": {"keep": inputs},
            "drop": {"drop": inputs},
            "search": {"search": inputs, "seconds": value},
            "fix": {"fix": value},
        }
        step = steps.get(action, {"component": inputs, action: value})
        return type(self)(self.result.refine(parameter=parameter, **step))

    def write_report(self, path: Path) -> None:
        write_report(self.result, path)


def _item(
    parameter: str, inputs: tuple[str, ...], sobol: tuple[float, float, float], in_equation: bool
) -> Item:
    return Item((parameter, inputs), f"{parameter}: {' × '.join(inputs)}", *sobol, in_equation)
