"""Escaping user-supplied names for Markdown, LaTeX and CSV. Jinja escapes them for HTML."""

import re

# Agents' labels often contain these symbols, which LaTeX's text fonts lack in every engine.
_MATHS = dict(
    zip(
        "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ≤≥≈≠∞",
        (
            *("alpha", "beta", "gamma", "delta", "varepsilon", "zeta", "eta", "theta", "iota"),
            *("kappa", "lambda", "mu", "nu", "xi", "pi", "rho", "sigma", "tau", "upsilon"),
            *("varphi", "chi", "psi", "omega", "Gamma", "Delta", "Theta", "Lambda", "Xi", "Pi"),
            *("Sigma", "Phi", "Psi", "Omega", "leq", "geq", "approx", "neq", "infty"),
        ),
        strict=True,
    )
)
_LATEX = str.maketrans(
    {
        **{sign: f"$\\{name}$" for sign, name in _MATHS.items()},
        **{sign: f"\\{sign}" for sign in "#$%&_{}"},
        # In braces these can't be an argument of the `\\` or `\midrule` before them.
        **{sign: f"{{{sign}}}" for sign in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
        # Without cm-super, the text forms of these are bitmap fonts, which publishers refuse.
        "†": r"$\dagger$",
        "‡": r"$\ddagger$",
        "§": r"$\mathsection$",
        "¶": r"$\mathparagraph$",
        "–": "--",
    }
)
# A cell such as `1.5% [1.0, 2.0]`, whose punctuation needs no escaping in Markdown.
_NUMBER_WITH_INTERVAL = re.compile(r"[-0-9.,%]+ \[[-0-9., ]+\]( \([0-9,]+\))?( \*)?")


def one_line(text: object) -> str:
    """Replace control characters with spaces: line breaks end a cell, and XML forbids the rest."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]", " ", str(text))


def markdown(text: object) -> str:
    """Escape text so that Markdown displays it literally."""
    line = one_line(text)
    if _NUMBER_WITH_INTERVAL.fullmatch(line):
        return line
    # An underscore inside a word is harmless. URLs would become links, and :name: an emoji.
    special = r"[\\`*\[\]<>|&~$#@{]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\."
    return re.sub(special, r"\\\g<0>", line)


def latex(text: object) -> str:
    """Escape text for LaTeX, keeping `--` from becoming a dash and setting minus signs as such."""
    escaped = re.sub(r"-(?=-)", "-\0", one_line(text)).translate(_LATEX).replace("\0", "{}")
    return re.sub(r"(?:^|(?<=, )|(?<=\{\[\}))-(?=[0-9])", "$-$", escaped)


def spreadsheet(value: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would interpret as a formula."""
    is_risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_risky else value
