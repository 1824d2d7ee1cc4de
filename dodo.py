"""`doit TARGET [overrides]`. A project of your own can copy this file, or type `fhbuild` in place of `doit`."""

from fhbuild.build.cli import dodo

globals().update(dodo())
