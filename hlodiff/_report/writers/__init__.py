"""Write a document out: as terminal text, Markdown or HTML. They know blocks, and nothing of HLO."""
