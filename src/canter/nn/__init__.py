"""Networks and maths: what an algorithm is made of. JAX is imported at the first use of a name."""

from typing import TYPE_CHECKING

from canter.lazy import lazy_names

__all__ = [
    "MLP",
    "ActionValues",
    "Batch",
    "Builder",
    "Categorical",
    "Choice",
    "Clock",
    "Critics",
    "DeterministicPolicy",
    "Gaussian",
    "Linear",
    "Model",
    "Network",
    "SquashedGaussian",
    "SquashedPolicy",
    "StateValue",
    "StochasticPolicy",
    "Update",
    "View",
    "advantages",
    "epsilon_greedy",
    "has_fast_bfloat16",
    "huber",
    "normal",
    "rollout_targets",
    "take",
]

if TYPE_CHECKING:
    from canter.nn.builder import Builder
    from canter.nn.distributions import (
        Categorical,
        Gaussian,
        SquashedGaussian,
        epsilon_greedy,
        normal,
        take,
    )
    from canter.nn.exchange import Batch, Choice, Clock, Update, View
    from canter.nn.hardware import has_fast_bfloat16
    from canter.nn.heads import (
        ActionValues,
        Critics,
        DeterministicPolicy,
        SquashedPolicy,
        StateValue,
        StochasticPolicy,
    )
    from canter.nn.layers import MLP, Linear, Network
    from canter.nn.model import Model
    from canter.nn.returns import advantages, huber, rollout_targets
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "builder": ["Builder"],
            "distributions": [
                "Categorical",
                "Gaussian",
                "SquashedGaussian",
                "epsilon_greedy",
                "normal",
                "take",
            ],
            "exchange": ["Batch", "Choice", "Clock", "Update", "View"],
            "hardware": ["has_fast_bfloat16"],
            "heads": [
                "ActionValues",
                "Critics",
                "DeterministicPolicy",
                "SquashedPolicy",
                "StateValue",
                "StochasticPolicy",
            ],
            "layers": ["MLP", "Linear", "Network"],
            "model": ["Model"],
            "returns": ["advantages", "huber", "rollout_targets"],
        },
    )
