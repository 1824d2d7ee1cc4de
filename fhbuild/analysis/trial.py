"""All that is explained of one try."""

import heapq
from typing import Any

from fhbuild.analysis.cache import CacheCheck
from fhbuild.analysis.findings import findings_of
from fhbuild.analysis.spend import Attribution, Prices, spend_of
from fhbuild.formatting import one_line, readable
from fhbuild.records.analysis import CacheBreak, DearResult, TrialAnalysis
from fhbuild.records.benchmark import PriceTable
from fhbuild.records.results import ScoredTrial
from fhbuild.records.transcript import Transcript
from fhbuild.store.redaction import Redactor

DEAREST = 5
_NO_SECRETS = Redactor(())


def explain_trial(
    trial: ScoredTrial, transcript: Transcript | None, table: PriceTable, redactor: Redactor = _NO_SECRETS
) -> TrialAnalysis:
    """With no transcript, the bill is split only by price, and findings come from the ledger and the runner.

    `transcript` is masked already. `redactor` is for what else is quoted, such as the harness's log.
    """
    result = trial.result
    rates = table.rates_for(result.model)
    prices = Prices.of(rates, table.unit_tokens) if rates else None
    place: dict[str, Any] = {"task": result.id, "attempt": result.attempt, "evidence": result.evidence}
    outcome: dict[str, Any] = {"is_valid": result.is_valid, "has_passed": result.success}
    findings = findings_of(trial, transcript, redactor)
    if transcript is None:
        spend = spend_of(result, prices, {})
        return TrialAnalysis(**place, **outcome, has_transcript=False, spend=spend, findings=findings)
    attribution = Attribution(transcript, prices) if prices else None
    results = attribution.results.values() if attribution else ()
    cache = CacheCheck(transcript, prices, has_real_counts=not result.rehearsal)
    return TrialAnalysis(
        **place,
        **outcome,
        has_transcript=True,
        spend=spend_of(result, prices, attribution.dollars if attribution else {}),
        dearest=tuple(
            DearResult(
                **place,
                call=each.call,
                tool=each.asked.tool or "",
                characters=each.characters,
                times_sent=each.times_sent,
                usd=each.usd,
                quote=one_line(readable(each.asked.text[:300])),
            )
            for each in heapq.nlargest(DEAREST, results, key=lambda each: each.usd)
            if each.usd > 0
        ),
        cache_breaks=tuple(
            CacheBreak(
                **place,
                call=miss.call,
                cause=miss.cause,
                where=miss.where,
                quote=miss.quote,
                lost_tokens=miss.tokens,
                lost_usd=miss.usd,
            )
            for miss in cache.misses
            if miss.cause
        ),
        unexplained_miss_usd=sum(miss.usd or 0 for miss in cache.misses if miss.cause is None),
        follow_ups=cache.follow_ups,
        findings=findings,
    )
