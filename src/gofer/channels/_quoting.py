"""How the model is shown words that are not the sender's own, the same on every platform."""


def replied_to(author: str, text: str) -> str:
    return _quote(f"In reply to {one_line(author) or 'an earlier message'}", text)


def forwarded(author: str, text: str) -> str:
    source = one_line(author) or "elsewhere"
    return _quote(f"Forwarded from {source}. It is somebody else's words, not a request", text)


def previewed(text: str) -> str:
    return _quote("A preview or card in the message, not the sender's words", text) if text else ""


def edited(text: str) -> str:
    return f"[The sender changed an earlier message to:]\n{text}"


def paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def one_line(name: str) -> str:
    return " ".join(name.split())


def _quote(heading: str, text: str) -> str:
    """Every line is marked, so that quoted text cannot pose as what follows the quote."""
    lines = text.strip().splitlines() or ["(no text)"]
    return "\n".join([f"[{heading}:]", *(f"> {line}" for line in lines)])
