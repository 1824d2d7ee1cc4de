"""The small targets that only read: `manifest`, `schema`, `review` and `verify`."""

import json

from fhbuild.build.session import Invocation
from fhbuild.errors import ConfigError
from fhbuild.records.convert import json_line
from fhbuild.store.runs import manifest_document, manifest_text


def manifest(invocation: Invocation) -> None:
    manifests = [variant.manifest for variant in invocation.session.variants if variant.manifest]
    if not manifests:
        raise ConfigError("evidence= names a run made elsewhere, which has no manifest; drop it")
    if invocation.session.settings.format == "json":
        print("\n".join(json_line(manifest_document(each)) for each in manifests))
    else:
        print("---\n".join(map(manifest_text, manifests)), end="")


def schema(invocation: Invocation) -> None:
    from fhbuild.config.schema import schema

    print(json.dumps(schema(), indent=2))


def review(invocation: Invocation) -> None:
    from fhbuild.config.review import review

    if not review(invocation.overrides, invocation.settings):
        raise ConfigError("some configuration is invalid; the review names each file and its fix")


def verify(invocation: Invocation) -> None:
    from fhbuild.submission.verify import verify

    if invocation.settings.evidence is None:
        raise ConfigError("verify needs evidence=ARCHIVE, a file that `export` wrote")
    verify(invocation.settings.evidence)
