"""The workers or the actors that a run's options ask for."""

import contextlib

from canter.algorithms import Algorithm, OffPolicy
from canter.envs.making import EnvRecipe
from canter.envs.workers import WORKER
from canter.errors import CanterError
from canter.remote import cluster
from canter.remote.crew import Crew, Duty
from canter.remote.host import Place
from canter.remote.processes import Processes
from canter.remote.threads import Threads
from canter.training.filming.filmer import FILMER
from canter.training.fleet import ACTOR
from canter.training.limits import refuse_too_many
from canter.training.options import RunOptions

_ON_THE_CPU = {"JAX_PLATFORMS": "cpu"}
_WORKER_BYTES, _ACTOR_BYTES = 30_000_000, 150_000_000  # the least that each takes


class Staffing:
    """`resources` gets the job of ending them."""

    def __init__(
        self, algorithm: Algorithm, options: RunOptions, resources: contextlib.ExitStack
    ) -> None:
        _refuse_meaningless(algorithm, options)
        self._options, self._resources = options, resources
        self.crews: list[Crew] = []
        self._place: Place = Threads() if options.threads else Processes()
        if options.cluster is not None:
            resources.enter_context(cluster.joined(options.cluster))
            self._place = cluster.Cluster(options.workers or options.actors)
        elif not options.threads:
            refuse_too_many("workers", options.workers, _WORKER_BYTES)
            refuse_too_many("actors", options.actors, _ACTOR_BYTES)

    def workers(self, recipes: list[EnvRecipe]) -> Crew | None:
        count = self._options.workers
        return self._crew("Worker", count, WORKER, recipes) if count else None

    def actors(self, recipes: list[EnvRecipe]) -> Crew | None:
        count = self._options.actors
        return self._crew("Actor", count, ACTOR, recipes) if count else None

    def evaluator(self, recipe: EnvRecipe) -> Crew:
        return self._crew("Evaluation worker", 1, WORKER, [recipe])

    def filmer(self, recipes: list[EnvRecipe]) -> Crew | None:
        """On this machine, which has the folder."""
        if any(recipe.is_instance for recipe in recipes):
            return None
        return self._crew("Filmer", 1, FILMER, recipes, Processes())

    def _crew(
        self, role: str, count: int, kind: str, recipes: list[EnvRecipe], place: Place | None = None
    ) -> Crew:
        for recipe in recipes:
            recipe.portable()  # it imports the user's code, which is then sent
        options, variables = self._options, {} if kind == WORKER else _ON_THE_CPU
        duty = Duty(
            place or self._place, kind, options.worker_timeout, options.max_restarts, variables
        )
        self.crews.append(Crew(role, count, duty))
        self._resources.callback(self.crews[-1].close)
        return self.crews[-1]


def _refuse_meaningless(algorithm: Algorithm, options: RunOptions) -> None:
    if options.workers and options.actors:
        raise CanterError("Each actor steps its own envs, so give either workers or actors.")
    if options.actors and not isinstance(algorithm, OffPolicy):
        raise CanterError(
            f"{type(algorithm).__name__} cannot have actors: it learns only from its present "
            "policy, and theirs lags. Use workers instead."
        )
    if options.threads and options.cluster is not None:
        raise CanterError("Threads cannot be on a cluster. Leave threads or cluster out.")
    if not (options.workers or options.actors):
        for name in "threads", "cluster", "worker_timeout", "max_restarts":
            if getattr(options, name) != getattr(RunOptions, name):
                raise CanterError(
                    f"{name} has no effect without workers or actors. Add one, or leave it out."
                )
