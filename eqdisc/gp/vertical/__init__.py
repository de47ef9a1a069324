"""Learn, together with the GP, the vertical weights that turn each profile into a few inputs."""

from eqdisc.gp.vertical.learning import learn_vertical_inputs

__all__ = ["learn_vertical_inputs"]
