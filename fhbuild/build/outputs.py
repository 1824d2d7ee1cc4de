"""The targets `export` and `pdf`."""

from fhbuild.build.session import Session
from fhbuild.formatting import shown
from fhbuild.report.publish import pdf
from fhbuild.store.locks import lock
from fhbuild.submission.export import export


def export_all(session: Session) -> None:
    for variant in session.asked_for:
        with lock(session.state, "export"):  # So that `prune` leaves its scratch alone.
            session.display.say(shown(export(variant)))


def print_all(session: Session) -> None:
    for variant in session.variants:
        session.display.say(shown(pdf(variant, session.steps.detail_of(variant))))
