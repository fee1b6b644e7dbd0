"""Leads a run from its first round to its summary. An engine only has to carry the calls."""

import logging
import math
from contextlib import closing
from dataclasses import replace
from functools import partial
from time import monotonic, perf_counter

from byzmarina.errors import Reason, UserError
from byzmarina.records import Status
from byzmarina.records.board import Board
from byzmarina.records.folder import TENSORBOARD
from byzmarina.records.journal import Journal, Line, Moments
from byzmarina.records.members import Change, Standing
from byzmarina.settings.tuning import Tuning, resolved, settle_constants, tune
from byzmarina.tasks.base import Constants
from byzmarina.training.closing import write_results
from byzmarina.training.engine import Engine
from byzmarina.training.exchange import Exchange
from byzmarina.training.judge import Judge, Measured
from byzmarina.training.observer import Observer
from byzmarina.training.replica import Overflow, Replica
from byzmarina.training.reports import (
    logged_metrics,
    open_first_model,
    open_report,
    read_first_model,
    read_reports,
)
from byzmarina.training.run import Run
from byzmarina.training.saving import Saver

log = logging.getLogger(__name__)

BRIEF_SECONDS = 0.005


class Loop:
    """The order of rounds, evaluations and checkpoints."""

    def __init__(self, run: Run, engine: Engine, observer: Observer) -> None:
        self._run, self._engine, self._observer = run, engine, observer
        self._config, self._progress = run.config, run.progress
        self._journal = Journal(run.config, run.folder, run.tally)
        self._judge = Judge(run.config, run.progress)
        self._board = Board(run.folder.path / TENSORBOARD, run.config.output.tensorboard)
        self._step_seconds = math.inf
        self._news_due = 0.0

    @property
    def _tuning(self) -> Tuning:
        assert self._progress.tuning
        return self._progress.tuning

    async def train(self) -> None:
        """Returns once the run has its ending."""
        run = self._run
        if run.lacks_model:
            exchange = await self._engine.ask(
                lambda: open_first_model(run.task, run.roster.everyone)
            )
            if run.ending:
                return
            run.replica = Replica.starting_at(read_first_model(exchange), run.method)
            run.lacks_model = False
            self._engine.start_at(run.replica)
        await self._engine.compute(partial(self._begin, list(self._engine.constants())))
        saver = Saver(run, self._engine)
        with closing(self._board):
            if run.saved_round is None:
                await self._evaluate()
                self._judge.begin(run.measured)
                await self._review()
                await saver.save()
            if self._progress.stopped_early is not None:
                run.stop(Status.COMPLETED, self._progress.stopped_early)
            self._journal.start_clock()
            while not run.ending and run.round < self._tuning.rounds:
                await self._round()
                # The last checkpoint is what a longer run continues from.
                if not run.ending and (saver.is_due() or run.round == self._tuning.rounds):
                    await saver.save()
            run.stop(Status.COMPLETED, "")
            assert run.ending
            if run.ending.status is Status.COMPLETED:
                self._progress.stopped_early = run.ending.message
            if run.ending.status is not Status.DIVERGED and run.saved_round != run.round:
                await saver.save()
            if run.measured.round != run.round:
                await self._evaluate()

    async def finish(self) -> Line:
        """Writes the model and the summary, unless the run was interrupted before it began."""
        self._engine.count_bytes()
        totals = self._journal.close()
        return await self._engine.compute(
            partial(write_results, self._run, self._engine.name, totals)
        )

    def _begin(self, reports: list[Constants]) -> None:
        run, config = self._run, self._config
        if self._progress.tuning is None:
            constants = settle_constants(config, run.task, reports)
            adapt = partial(run.stages.optimizer.auto_step, x=run.replica.x)
            evaluated = run.task.evaluated_samples()
            self._progress.tuning = tune(config, run.method, constants, adapt, evaluated)
        elif config.rounds not in ("auto", self._tuning.rounds):
            self._progress.tuning = replace(self._tuning, rounds=config.rounds, stop_below=0.0)
            self._progress.unimproved, self._progress.stopped_early = 0, None
        run.folder.begin(resolved(config, self._tuning), self._progress.log_length)
        self._observer.began(run.task.description())

    async def _round(self) -> None:
        run, engine, tuning = self._run, self._engine, self._tuning
        opened = perf_counter()
        exchange = await self._engine.ask(partial(run.stages.open, run.replica, tuning.p, False))
        if exchange.cohort.is_sample and not run.ending and not _has_enough(exchange):
            exchange = await self._engine.ask(partial(run.stages.open, run.replica, tuning.p, True))
        if run.ending or not self._is_sound(exchange):
            return
        closed, call = perf_counter(), exchange.call
        evaluated = call.round % tuning.evaluate_every == 0 or call.round == tuning.rounds
        measure = engine.watches_rounds or self._journal.logs(evaluated)
        work = partial(run.stages.close, exchange, run.replica, tuning, measure)
        try:
            outcome = await engine.compute(work, self._step_seconds < BRIEF_SECONDS)
        except Overflow:
            run.ending = self._judge.diverged(call.round, "the model is no longer finite", tuning)
            return
        run.replica = outcome.replica
        for slot in outcome.slots:
            run.accepted_rounds[slot] = call.round
        engine.publish(outcome.step, outcome.replica, exchange.cohort)
        # The model before the step, and the step, may be large, and evaluation needs the room.
        del work
        outcome = outcome._replace(step=outcome.step._replace(change=b""))
        stepped = perf_counter()
        self._step_seconds = stepped - closed
        if evaluated:
            await self._evaluate()
            await self._review()
        share = (
            len(exchange.cohort.slots) / len(run.roster.everyone.slots)
            if exchange.cohort.is_sample
            else 1
        )
        run.tally.gradients += run.method.gradients(call, tuning.full_batch) * share
        engine.count_bytes(exchange.cohort.slots if share < 1 and not evaluated else None)
        facts = {"step_size": outcome.step.size, "full": run.method.is_full(call)}
        measures = run.measured.line if evaluated else {}
        moments = Moments(opened, closed, stepped)
        if line := self._journal.record(exchange, outcome, moments, facts, measures):
            engine.watch(line)
        if self._config.cluster.expel_after:
            await self._expel_suspects(self._config.cluster.expel_after)
        if monotonic() >= self._news_due:
            self._news_due = monotonic() + self._observer.interval
            self._observer.progress(run.round, tuning.rounds, run.measured.figures)

    async def _expel_suspects(self, after: int) -> None:
        """At most f in all, or the defence could work its way through the honest slots too."""
        run, known = self._run, self._progress.distrusted_since
        since = {str(slot): known.get(str(slot), run.round) for slot in run.tally.suspects}
        self._progress.distrusted_since = since
        for slot in (int(slot) for slot, first in since.items() if run.round - first + 1 == after):
            members = run.roster.members
            if (
                members.standings.count(Standing.EXPELLED) < members.byzantine
                and slot in members.slots
            ):
                try:
                    await self._engine.change(Change("expel", slot), "defence")
                except UserError as error:
                    log.warning("slot %d is not expelled: %s", slot, error)

    def _is_sound(self, exchange: Exchange) -> bool:
        """Ends the run if the answers cannot be aggregated, which no f slots can bring about."""
        if not exchange.invalid:
            return True
        run, asked = self._run, len(exchange.cohort.slots)
        not_finite = sum(reason is Reason.NON_FINITE for reason in exchange.invalid.values())
        if not_finite > max(exchange.cohort.byzantine, asked // 2):
            symptom = f"{not_finite} of {asked} updates are not finite"
            run.ending = self._judge.diverged(run.round, symptom, self._tuning)
        elif not exchange.is_usable():
            reasons = ", ".join(sorted(set(exchange.invalid.values())))
            slots = sorted(exchange.invalid)
            run.stop(Status.STALLED, f"the updates of slots {slots} are invalid: {reasons}")
        return not run.ending

    async def _evaluate(self) -> None:
        run, task, reports = self._run, self._run.task, None
        if task.buffer_size or not task.has_training_data:
            ask = partial(
                self._engine.ask, lambda: open_report(run.round, task, run.roster.everyone)
            )
            was_ending, exchange = run.ending, await ask()
            if run.ending and not was_ending:
                # Cut short by a signal, these reports might decide otherwise than whole ones.
                exchange = await ask()
            if exchange.is_usable():
                reports = read_reports(exchange, run.roster.members.sizes)
                run.buffers = reports.buffers
        own = await self._engine.compute(partial(task.evaluate, run.replica.x, run.buffers))
        if logged := logged_metrics(self._engine.logged(), run.roster.everyone.byzantine):
            own = replace(own, metrics=own.metrics | logged)
        if task.has_training_data:
            run.measured = Measured(run.round, own)
            return
        means, ranges = (reports.means, reports.ranges) if reports else ({}, {})
        if own.accuracy is not None:
            means["accuracy"] = own.accuracy
            ranges.pop("accuracy", None)
        estimate = replace(own, objective=means.get("objective"), accuracy=means.get("accuracy"))
        run.measured = Measured(run.round, estimate, reports.losses if reports else {}, ranges)

    async def _review(self) -> None:
        """Shows the latest evaluation to all who may end the run for it."""
        run, measured = self._run, self._run.measured
        if self._judge.is_best(measured):
            run.best = {"x": run.replica.shared().x} | (
                {} if run.buffers is None else {"buffers": run.buffers}
            )

        def show() -> bool:
            self._board.add(measured.round, measured.figures)
            return self._observer.evaluated(measured.round, measured.figures)

        asked_to_stop = await self._engine.compute(show)
        if ending := run.round and self._judge.verdict(measured, self._tuning):
            run.ending = ending
        elif asked_to_stop:
            run.stop(Status.COMPLETED, "stopped by the callback")


def _has_enough(sample: Exchange) -> bool:
    """A sample decides nothing about the run. If it fails, everyone is asked."""
    return len(sample.invalid) <= sample.cohort.byzantine and sample.is_usable()
