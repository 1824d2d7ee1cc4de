"""Making, opening and changing archives."""

import hashlib
import io
import tarfile


def contents(archive):
    with tarfile.open(archive) as tar:
        return {member.name.partition("/")[2]: tar.extractfile(member).read() for member in tar if member.isfile()}


def named(files, ending):
    return next(name for name in sorted(files) if name.endswith(ending))


def repacked(archive, files, folder, *, with_new_sums):
    if with_new_sums:
        sums = (f"{hashlib.sha256(data).hexdigest()}  {name}\n" for name, data in files.items() if name != "SHA256SUMS")
        files["SHA256SUMS"] = "".join(sums).encode()
    with tarfile.open(archive) as tar:
        top = tar.next().name.partition("/")[0]
    with tarfile.open(folder / "changed.tar.gz", "w:gz") as tar:
        for name, data in files.items():
            member = tarfile.TarInfo(f"{top}/{name}")
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return folder / "changed.tar.gz"


def exported(project, *words, **options):
    printed = project.run("export", *words, **options).stdout.split()
    return project.folder / next(word for word in printed if word.endswith(".tar.gz"))
