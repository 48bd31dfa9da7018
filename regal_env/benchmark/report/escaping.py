"""Keeping names as text in each format. Jinja does it for HTML."""

import re

# Agents' settings are often named so. LaTeX's text fonts lack these, under any of its engines.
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
        "–": "--",
    }
)
# A number or an interval. Where it stands alone, its signs mean nothing to Markdown.
_FIGURES = re.compile(r"[-0-9.,%]+ \[[-0-9., ]+\]")


def one_line(text: object) -> str:
    """Line breaks end a cell, and XML can't hold other control characters."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]", " ", str(text))


def markdown(text: object) -> str:
    line = one_line(text)
    if _FIGURES.fullmatch(line):
        return line
    # An underscore inside a word marks nothing. Addresses would become links, and :this: an emoji.
    marks = r"[\\`*\[\]<>|&~$#@{]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\."
    return re.sub(marks, r"\\\g<0>", line)


def latex(text: object) -> str:
    """`--` would be set as a dash, and a number's `-` as a hyphen."""
    escaped = re.sub(r"-(?=-)", "-\0", one_line(text)).translate(_LATEX).replace("\0", "{}")
    return re.sub(r"(?:^|(?<=, )|(?<=\{\[\}))-(?=[0-9])", "$-$", escaped)


def spreadsheet(value: object) -> object:
    """Text that a spreadsheet would take for a formula gets its mark for text."""
    is_risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_risky else value
