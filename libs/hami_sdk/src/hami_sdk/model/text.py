"""Reading the lists that annotations and flags hold."""


def comma_list(text: str) -> list[str]:
    return [item for piece in text.split(",") if (item := piece.strip())]
