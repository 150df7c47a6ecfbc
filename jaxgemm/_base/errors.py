"""Errors whose fault can be quoted without their advice, which is for whoever made the call."""


def advised(kind: type[Exception], fault: str, advice: str = "") -> Exception:
    error = kind(f"{fault}. {advice}".rstrip())
    vars(error)["fault"] = fault
    return error


def fault_of(error: Exception) -> str:
    """As a clause. Of an error with no advice, that is all of it."""
    fault = getattr(error, "fault", str(error))
    return fault[:1].lower() + fault[1:]
