"""How much of each list a page shows. A `Budget` applies these, and counts the rest."""

# Together these keep the page of any comparison under 5 MB.
MODULES = 200
FINDINGS = 100
GROUP_ROWS = 2000
SCOPES = 500  # in the filter's menu
NOTES = 100
FLAME_FRAMES = 900
MEMORY_CHARTS = 3
SOURCE_LINES = 300  # with a cost, an edit or a finding
FINDINGS_WITH_CODE = 3
CODE_LINES = 400  # in one listing of emitted code
DRAWINGS = 100
DETAILS = 400  # what a group's row opens to: its HLO side by side, and perhaps a drawing
HLO_ROWS = 300  # in one of those
DRAWN_CHARACTERS = 1_200_000  # after so much, further details get no drawing
DETAIL_CHARACTERS = 1_700_000  # of all details

# These keep one part of that page to about a screen.
LINES = 20  # of a finding, a folded list or a small table
CHANGES = 3  # outside kernels, under a module's row
FOLDED_CHANGES = 27  # the further ones, which open with a click
TOTALS = 60
TIMED_MODULES = 3
MEASURED_BARS = 12

# These keep a row of a table to a few lines.
KERNEL_NAMES = 3
GROUP_CHIPS = 6
FINDING_CHIPS = 4
EDITS_OF_A_LINE = 3
PARTS_OF_A_LINE = 4  # the library lines, and the groups, that a source line opens to

# The page of `hlodiff steps`.
STEP_ROWS = 3000
STEP_BARS = 1500
