"""A copy of the user's chain that judges recorded events, and touches no real store or service."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from inspect import isawaitable
from typing import Any

from guardbus._bus.bus import Bus, config_of
from guardbus._engine.chain import Link, Reserver
from guardbus._engine.config import Config
from guardbus._engine.interpret import Raised
from guardbus._formats.text import counted
from guardbus._guard.base import Guard, GuardOptions, Proceed
from guardbus._guard.run import Run
from guardbus._types.approvals import Approval, ApprovalRequest
from guardbus._types.errors import GuardFailed
from guardbus._types.events import ModelCall, Settlement
from guardbus._types.hooks import CHECKS
from guardbus._types.records import Hop, Record
from guardbus._types.verdicts import Ask, Deny, Flag, Reask, Rewrite
from guardbus.stores._views import in_namespace

from . import _format as recorded
from ._fingerprints import fingerprints, members_of
from ._outcomes import Said, said
from ._scene import CallScene, Scene, current
from ._scratch import ScratchStore
from ._timeline import Timeline

_OWN_NAMES = ("the replay", "the recording")
_JUDGING = {*CHECKS.values(), "on_start", "reserve"}
_MOST_FAILURES = 10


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
    """The guards of `bus` on `store`. `spend` gets each attempt, with what the caps charged."""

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
        self._failures: Counter[tuple[str, str]] = Counter()  # by guard and reason
        #: The guards that asked a person, and those that rewrote an event, during the replay.
        self.askers: set[str] = set()
        self.rewriters: set[str] = set()
        #: The name of the guard, for each hook that exceeded its time limit during the replay.
        self.timeouts: list[str] = []
        #: How often each shadow guard gave each verdict other than allow.
        self.shadow_verdicts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.fingerprints = fingerprints(bus)
        named = zip(members_of(bus), bus.guards, strict=True)
        kept = {member: guard for member, guard in named if not guard.records_traffic}
        # Copies, since a guard may keep what `on_install` gives it.
        guards = [guard.using() for guard in kept.values()]
        self.members = list(kept)
        self.names = [member.name for member in kept]
        self.left_out = [each.name for each, guard in kept.items() if guard.remote and not remote]
        self.caps = {each.name for each, guard in kept.items() if hasattr(guard, "spending_of")}
        self._deny_on_failure = {m.name for m, g in kept.items() if g.guard_options.on_failure}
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

    def note_failure(self, guard: str, reason: str) -> None:
        self._failures[guard, reason] += 1

    def failures(self) -> Iterator[str]:
        for (guard, reason), count in self._failures.most_common(_MOST_FAILURES):
            yield f"{guard} failed on {counted(count, 'event')}: {reason}"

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
        scene = current.get()
        if scene is not None:
            scene.hooks.add(record.hook)
        for hop in record.hops:
            if hop.verdict == "allow" or hop.name in _OWN_NAMES:
                continue
            reason = self._failure_in(hop)
            if reason and not (scene and hop.name in scene.repeated):
                self.note_failure(hop.name, reason)
                if "timeout" in (hop.code, (hop.details or {}).get("failure")):
                    self.timeouts.append(hop.name)
            if hop.shadow:
                self.shadow_verdicts[hop.name][hop.verdict] += 1
            if scene is None or hop.shadow or hop.verdict == "skipped":
                continue
            verdict = "reask" if scene.reasked and hop.verdict == "deny" else hop.verdict
            scene.heard.append(Said(verdict, record.hook, hop.name, hop.code))
            if verdict == "ask" and record.hook != "approval":
                self.askers.add(hop.name)
            elif verdict == "rewrite":
                self.rewriters.add(hop.name)

    def _failure_in(self, hop: Hop) -> str | None:
        """Why the guard broke, even if `fail_open`, `on_failure` or `shadow` let the run go on."""
        details = hop.details or {}
        if hop.verdict in ("failed", "skipped"):
            return details.get("reason")
        if hop.name in self._deny_on_failure and "failure" in details:
            return f"{details['failure']}. Its on_failure= verdict was used."
        return None


def _approve(request: ApprovalRequest) -> Approval:
    scene = current.get()
    return scene.answer() if isinstance(scene, CallScene) else Approval(False)


def _stand_in(link: Link, hook: str) -> Callable[..., Any]:
    """A hook for a remote guard that is left out. It repeats the recorded verdict."""

    def judge(*arguments: object) -> Any:
        scene = current.get()
        verdict = scene and scene.verdicts.get((hook, link.name))
        return _again(scene, verdict) if scene and verdict else None

    async def around(call: Any, proceed: Proceed[Any, Any], run: Run) -> Any:
        return judge() or await proceed(call)

    return around if hook.startswith("around_") else judge


def _rejudging(link: Link, hook: str) -> Callable[..., Any]:
    """Wrap a hook so that its recorded verdict stands wherever the file lacks what it judged."""
    key = hook, link.name

    def judge(event: object, run: Run) -> Any:
        scene = None if link.shadow else current.get()
        verdict = scene.verdicts.get(key) if scene else None
        if scene and verdict and verdict.basis in ("revealed", "timeout"):
            return _again(scene, verdict)
        try:
            answer = link.call(event, run)
        except Exception as error:
            return _raised(error)
        if scene is None:
            return answer
        if answer is not None and isawaitable(answer):
            return awaited(answer, scene, verdict)
        return _fitted(answer, scene, verdict, link)

    async def awaited(pending: Awaitable[Any], scene: Scene, verdict: Any) -> Any:
        token = current.set(None)
        try:
            answer = await pending
        except Exception as error:
            return _raised(error)
        finally:
            current.reset(token)
        return _fitted(answer, scene, verdict, link)

    return judge


def _raised(error: Exception) -> Raised:
    """Drop the wrapper's frame from the traceback, so that the guard's own line is blamed."""
    return Raised(error.with_traceback(error.__traceback__ and error.__traceback__.tb_next))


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
    """Repeat a recorded verdict."""
    code = verdict.code or "recorded"
    scene.repeated.add(verdict.guard)
    if verdict.verdict == "failed":
        raise GuardFailed("it failed when this was recorded.")
    if verdict.verdict == "rewrite":
        scene.heard.append(said(verdict))
    scene.reasked = verdict.verdict == "reask"
    kind = {"deny": Deny, "reask": Deny, "ask": Ask, "flag": Flag}.get(verdict.verdict)
    return kind and kind(code)
