from pathlib import Path

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests" / "fixtures"
EXAMPLE = ROOT / "examples" / "scatter_2023"
SHARED = ROOT.parent / "shared" / "data"
