"""Fit a real table with the command, and predict five of its rows. Results go to build/demo."""

import sys
from pathlib import Path
from subprocess import run

from sklearn.datasets import load_diabetes

FOLDER = Path(__file__).parent.parent / "build" / "demo"
NAMES = {
    "s1": "cholesterol",
    "s2": "ldl",
    "s3": "hdl",
    "s4": "cholesterol_ratio",
    "s5": "log_triglycerides",
    "s6": "glucose",
    "target": "progression",
}


def steinindex(arguments: str) -> None:
    print(f"\n$ steinindex {arguments}", flush=True)
    run([sys.executable, "-m", "steinindex", *arguments.split()], cwd=FOLDER, check=True)


print("The progression of diabetes in 442 patients (Efron et al., 2004). The data come with scikit-learn.")
table = load_diabetes(as_frame=True, scaled=False).frame.rename(columns=NAMES)
FOLDER.mkdir(parents=True, exist_ok=True)
table.to_csv(FOLDER / "diabetes.csv", index=False)
table[-5:].drop(columns="progression").to_csv(FOLDER / "five.csv", index=False)

steinindex("fit diabetes.csv --target progression --out model --overwrite")
steinindex("predict model five.csv --interval 0.9")
print(f"\nThe observed values were {', '.join(f'{value:.0f}' for value in table.progression[-5:])}.")
print(f"The report, with pictures, is {FOLDER / 'model' / 'report.html'}")
