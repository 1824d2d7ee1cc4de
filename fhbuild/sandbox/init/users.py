"""Who a command runs as, by the rules of `docker exec --user`."""

import os

from .kernel import read


def table(path: str) -> list[list[str]]:
    rows = (line.split(":") for line in read(path).decode(errors="replace").splitlines())
    return [row for row in rows if len(row) >= 4 and row[2].isdigit()]


def become_user(given: str) -> str:
    """Take the ids of `user` or `user:group`, each a name or a number, and return that user's home."""
    user, _, group = given.partition(":")
    user = "0" if user in ("", "root") else user
    account = next((row for row in table("/etc/passwd") if len(row) >= 6 and user in (row[0], row[2])), None)
    if not (account or user.isdigit()):
        raise OSError(f"the image has no user {user}")
    name, _, user_id, group_id, _, home = account[:6] if account else ("", "", user, "0", "", "/")
    groups = table("/etc/group")
    if group:
        group_id = next((row[2] for row in groups if row[0] == group), group)
    if not group_id.isdigit():
        raise OSError(f"the image has no group {group_id}")
    others = [int(row[2]) for row in groups if name and not group and name in row[3].split(",")]
    os.setgroups([int(group_id), *others])
    os.setgid(int(group_id))
    os.setuid(int(user_id))
    return home
