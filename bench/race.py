"""Runs one case on every contender: checks its answer, times it, and records both."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from contender import Contender, Job, NotOfferedError, Question
from oracle import Oracle
from sources import Data
from timing import milliseconds

Indexes = dict[Contender, Any]


@dataclass(frozen=True)
class Result:
    suite: str
    case: str
    contender: str
    ms: float
    recall: float | None = None
    data: str = ""
    queries: int = 0
    nprobe: int = 0
    note: str = ""


@dataclass
class Race:
    contenders: list[Contender]  # Voisin is the first.
    seconds: float
    checked: int
    only: re.Pattern[str]
    suite: str = ""
    results: list[Result] = field(default_factory=list)
    wrong: list[str] = field(default_factory=list)

    def wants(self, *cases: str) -> bool:
        return any(self.only.search(case) for case in cases)

    def run(
        self,
        case: str,
        prepare: Callable[[Contender], Job],
        check: Callable[[Contender, Any], dict[str, Any]],
        exact: bool = False,
        **facts: Any,
    ) -> None:
        """`check` gives the recall or the note of an answer."""
        if not self.wants(case):
            return
        for contender in self.contenders:
            try:
                job = prepare(contender)
            except NotOfferedError:
                continue
            found = check(contender, job.fetch(job.run()))
            if exact and contender is self.contenders[0] and found["recall"] != 1:
                self.wrong.append(f"{case}: recall {found['recall']}")
                return
            taken = milliseconds(job.run, self.seconds)
            self.record(Result(self.suite, case, contender.name, taken, **facts, **found))

    def record(self, result: Result) -> None:
        self.results.append(result)
        ours = next(r for r in self.results if (r.suite, r.case) == (result.suite, result.case))
        recall = "" if result.recall is None else f"{result.recall:.4f}"
        case, ratio = (result.case, "") if ours is result else ("", f"{result.ms / ours.ms:.1f}x")
        line = f"{case:50} {result.contender:17} {result.ms:10.3f} {recall:>7} {ratio:>7}"
        print(f"{line} {result.note}".rstrip(), flush=True)

    def build(self, data: Data, lists: int = 0, case: str = "") -> Indexes:
        """With a `case`, building is timed too."""
        indexes: Indexes = {}

        def keep(contender: Contender, index: Any) -> dict[str, Any]:
            indexes[contender] = index
            held = contender.bytes_held(index)
            return {"note": f"holds {held / data.base.nbytes:.2f} times the rows" if held else ""}

        def prepare(contender: Contender) -> Job:
            return contender.build(data.base, data.metric, lists)

        if case and self.wants(case):
            self.run(case, prepare, keep)
            return indexes
        for contender in self.contenders:
            try:
                keep(contender, prepare(contender).run())
            except NotOfferedError:
                continue
        return indexes

    def search(self, data: Data, indexes: Indexes, questions: dict[str, Question]) -> None:
        """The questions, by case, are of the data's first queries."""
        oracles: dict[tuple[int, int, int], Oracle] = {}

        def prepare(question: Question, contender: Contender) -> Job:
            if contender not in indexes:
                raise NotOfferedError
            return contender.search(indexes[contender], question)

        def check(question: Question, _: Contender, ids: Any) -> dict[str, Any]:
            queries, k, allow = question.queries[: self.checked], question.k, question.allow
            key = len(queries), k, id(allow)
            if key not in oracles:
                oracles[key] = Oracle.of(data.base, queries, data.metric, k, allow)
            return {"recall": oracles[key].recall(ids)}

        for case, question in questions.items():
            self.run(
                case,
                partial(prepare, question),
                partial(check, question),
                exact=not question.nprobe,
                data=data.name,
                queries=len(question.queries),
                nprobe=question.nprobe,
            )
