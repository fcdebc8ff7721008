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
    "Renorm",
    "SquashedGaussian",
    "SquashedPolicy",
    "StateValue",
    "StochasticPolicy",
    "Update",
    "View",
    "advantages",
    "cross_entropy_search",
    "epsilon_greedy",
    "has_fast_bfloat16",
    "huber",
    "lambda_returns",
    "lowest_share",
    "minimize_together",
    "normal",
    "now_and_next",
    "quantile_huber",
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
    from canter.nn.model import Model, minimize_together
    from canter.nn.quantiles import lowest_share, quantile_huber
    from canter.nn.renorm import Renorm, now_and_next
    from canter.nn.returns import advantages, huber, lambda_returns, rollout_targets
    from canter.nn.search import cross_entropy_search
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
            "model": ["Model", "minimize_together"],
            "quantiles": ["lowest_share", "quantile_huber"],
            "renorm": ["Renorm", "now_and_next"],
            "returns": ["advantages", "huber", "lambda_returns", "rollout_targets"],
            "search": ["cross_entropy_search"],
        },
    )
