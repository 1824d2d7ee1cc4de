def slugify(title: str) -> str:
    """For example, "Crème Brûlée, Twice!" gives "creme-brulee-twice"."""
    raise NotImplementedError
