"""Reading the Accept header."""

from fastapi import Request


def accepted(request: Request) -> list[str]:
    """Media types, most wanted first."""
    ranked = []
    for entry in (request.headers.get("accept") or "*/*").lower().replace(" ", "").split(","):
        media_type, _, weight = entry.partition(";q=")
        try:
            ranked.append((-float(weight.partition(";")[0] or 1), media_type.count("*"), media_type.partition(";")[0]))
        except ValueError:
            continue
    return [media_type for weight, _, media_type in sorted(ranked, key=lambda entry: entry[:2]) if weight < 0]


def wants_page(request: Request) -> bool:
    return accepted(request)[:1] == ["text/html"]
