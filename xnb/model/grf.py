"""Intel's register-file modes, which Triton 3.6 renamed.

repro.py holds a copy of these functions' source, so they use nothing outside themselves.
"""


def has_numeric_grf_modes(intel_compiler_py: str) -> bool:
    """Tell from the back end's source, since a build between releases has either version number."""
    return "grf_mode == '256" in intel_compiler_py.replace('"', "'")


def spell_grf_mode(mode: object, numeric: bool) -> str:
    for word, number in (("small", "128"), ("large", "256")):
        if str(mode) in (word, number):
            return number if numeric else word
    return str(mode)
