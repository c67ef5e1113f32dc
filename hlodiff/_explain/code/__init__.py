"""Causes below HLO: in the emitted code, the launches and the runtime."""

# The findings of these rules are best shown with the two sides' code.
CODE_RULES = frozenset(
    {"code-recomputes", "local-memory", "not-vectorized", "slower-code", "update-rewrites-buffer"}
)
