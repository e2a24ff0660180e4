"""A copy of the user's chain that is fit for recorded events, and reaches nothing real."""

from __future__ import annotations

from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import replace
from inspect import isawaitable
from typing import Any

from guardbus._bus.bus import Bus, config_of
from guardbus._bus.identity import names_of
from guardbus._engine.chain import Link, Reserver
from guardbus._engine.config import Config
from guardbus._guard.base import Guard, GuardOptions, Proceed
from guardbus._guard.run import Run
from guardbus._types.approvals import Approval, ApprovalRequest
from guardbus._types.errors import GuardFailed
from guardbus._types.events import ModelCall, Settlement
from guardbus._types.hooks import CHECKS
from guardbus._types.records import Record
from guardbus._types.verdicts import Ask, Deny, Flag, Reask, Rewrite
from guardbus.stores._views import in_namespace

from . import _format as recorded
from ._outcomes import Said, said
from ._scene import CallScene, Scene, current
from ._scratch import ScratchStore
from ._timeline import Timeline

_OWN_NAMES = ("the replay", "the recording")
_JUDGING = {*CHECKS.values(), "on_start", "reserve"}


class _Outermost(Guard):
    guard_options = GuardOptions(name=_OWN_NAMES[0])

    def __init__(self, hear: Callable[[Record, object], None]) -> None:
        self._hear = hear

    async def around_model(self, call: Any, proceed: Proceed[Any, Any], run: Run, /) -> Any:
        scene = current.get()
        return await (
            scene.outermost(call, proceed) if isinstance(scene, CallScene) else proceed(call)
        )

    around_tool = around_model

    def settle(self, settlement: Settlement, run: Run, /) -> None:
        """With this hook, each attempt leaves a record."""

    def on_record(self, record: Record, subject: object, run: Run, /) -> None:
        self._hear(record, subject)


class _Innermost(Guard):
    guard_options = GuardOptions(name=_OWN_NAMES[1])

    async def around_model(self, call: Any, proceed: Proceed[Any, Any], run: Run, /) -> Any:
        scene = current.get()
        return await (
            scene.innermost(call, proceed) if isinstance(scene, CallScene) else proceed(call)
        )

    around_tool = around_model


class ReplayChain:
    """The guards of `bus` on `store`. `spend` is told of each attempt, and what caps charged."""

    def __init__(
        self,
        bus: Bus,
        store: ScratchStore,
        timeline: Timeline,
        spend: Callable[[Settlement, dict[str, Any]], None],
        *,
        remote: bool,
    ) -> None:
        self._spend = spend
        #: Why guards failed.
        self.failures: Counter[str] = Counter()
        # Copies, since a guard may keep what `on_install` gives it.
        guards = [guard.using() for guard in bus.guards if not guard.records_traffic]
        self.names = names_of(guards)
        named = zip(self.names, guards, strict=True)
        self.left_out = [name for name, guard in named if guard.remote and not remote]
        real = config_of(bus)
        self.can_ask = real.approver is not None
        self._store = store
        self._config = config_of(
            Bus(
                [_Outermost(self._hear), *guards, _Innermost()],
                store=store,
                approver=_approve if self.can_ask else None,
                approval_ttl=real.approval_ttl,
                session_ttl=real.session_ttl,
                clock=lambda: timeline.now,
            )
        )
        self._fit_links()
        self._configs: dict[tuple[str | None, bool], Config] = {}
        chain = self._config.chain
        self.named_tools = chain.named_tools
        readers = [each.reserve for each in chain.reservers[ModelCall]]
        self.reads_history = any(
            [*chain.links["on_memory"], *chain.links["before_model"], *readers]
        )

    def config_for(self, namespace: str | None, could_ask: bool) -> Config:
        if (key := (namespace, could_ask)) not in self._configs:
            self._configs[key] = replace(
                self._config,
                store=in_namespace(self._store, namespace),
                namespace=namespace,
                approver=_approve if could_ask or self.can_ask else None,
            )
        return self._configs[key]

    def _fit_links(self) -> None:
        chain = self._config.chain

        def fitted(link: Link | None, hook: str) -> Any:
            if link is None or not (hook in _JUDGING or link.name in self.left_out):
                return link
            make = _stand_in if link.name in self.left_out else _rejudging
            return replace(link, call=make(link, hook))

        links = {hook: tuple(fitted(one, hook) for one in old) for hook, old in chain.links.items()}
        reservers = {
            kind: tuple(
                Reserver(fitted(one.reserve, "reserve"), fitted(one.settle, "settle"))
                for one in old
            )
            for kind, old in chain.reservers.items()
        }
        self._config = replace(self._config, chain=replace(chain, links=links, reservers=reservers))

    def _hear(self, record: Record, subject: object) -> None:
        if isinstance(subject, Settlement):
            notes = [hop.details for hop in record.hops if hop.details and "charged" in hop.details]
            self._spend(subject, {note.get("ledger", ""): note["charged"] for note in notes})
        if (scene := current.get()) is None:
            return
        scene.hooks.add(record.hook)
        if record.verdict == "allow":
            return
        for hop in record.hops:
            if hop.shadow or hop.name in _OWN_NAMES or hop.verdict in ("allow", "skipped"):
                continue
            verdict = "reask" if scene.reasked and hop.verdict == "deny" else hop.verdict
            scene.heard.append(Said(verdict, record.hook, hop.name, hop.code))
            if verdict == "failed" and hop.details:
                self.failures[f"{hop.name}: {hop.details.get('reason')}"] += 1


def _approve(request: ApprovalRequest) -> Approval:
    scene = current.get()
    return scene.answer() if isinstance(scene, CallScene) else Approval(False)


def _stand_in(link: Link, hook: str) -> Callable[..., Any]:
    """For a guard that is left out: it says what it said then."""

    def judge(*arguments: object) -> Any:
        scene = current.get()
        verdict = scene and scene.verdicts.get((hook, link.name))
        return _again(scene, verdict) if scene and verdict else None

    async def around(call: Any, proceed: Proceed[Any, Any], run: Run) -> Any:
        return judge() or await proceed(call)

    return around if hook.startswith("around_") else judge


def _rejudging(link: Link, hook: str) -> Callable[..., Any]:
    """The guard's hook, with its recorded verdict wherever the file lacks what it saw then."""
    key = hook, link.name

    def judge(event: object, run: Run) -> Any:
        if (scene := current.get()) is None or link.shadow:
            return link.call(event, run)
        verdict = scene.verdicts.get(key)
        if verdict and verdict.basis in ("revealed", "timeout"):
            return _again(scene, verdict)
        answer = link.call(event, run)
        if answer is not None and isawaitable(answer):
            return awaited(answer, scene, verdict)
        return _fitted(answer, scene, verdict, link)

    async def awaited(pending: Awaitable[Any], scene: Scene, verdict: Any) -> Any:
        token = current.set(None)
        try:
            return _fitted(await pending, scene, verdict, link)
        finally:
            current.reset(token)

    return judge


def _fitted(answer: Any, scene: Scene, verdict: recorded.Verdict | None, link: Link) -> Any:
    if verdict and verdict.basis == "original":  # the recorded content has its rewrite already
        if answer is None or type(answer) in (Rewrite, Flag):
            return _again(scene, verdict)
        if type(answer) is Ask:
            return replace(answer, call=None)
    if type(answer) is Reask and scene.reasks is not None:
        # Each recorded reply is a step of its own, so this one ends here, as with a deny.
        count = scene.reasks[link.name] = scene.reasks.get(link.name, 0) + 1
        was_shown = verdict and (verdict.verdict, verdict.code) == ("deny", answer.code)
        scene.reasked = count <= answer.limit and not was_shown
        return Deny(answer.code)
    return answer


def _again(scene: Scene, verdict: recorded.Verdict) -> Any:
    code = verdict.code or "recorded"
    if verdict.verdict == "failed":
        raise GuardFailed("it failed when this was recorded.")
    if verdict.verdict == "rewrite":
        scene.heard.append(said(verdict))
    scene.reasked = verdict.verdict == "reask"
    kind = {"deny": Deny, "reask": Deny, "ask": Ask, "flag": Flag}.get(verdict.verdict)
    return kind and kind(code)
