"""Which files can go to a model as they are. A vendor refuses every request that holds another."""

VIEWABLE = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")


def plain_type(declared: str) -> str:
    """A media type as vendors spell it: "Image/JPG; q=1" gives "image/jpeg"."""
    kind = declared.partition(";")[0].strip().lower()
    return "image/jpeg" if kind == "image/jpg" else kind
