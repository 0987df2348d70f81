"""Test accuracies in percent that others have published."""

import pandas as pd


def _table(columns: list[str], rows: dict[str, list[float]]) -> pd.DataFrame:
    return pd.DataFrame.from_dict(rows, "index", columns=columns)


# Liu et al., 2021, Table 1.
GTN_TABLE_1 = _table(
    ["GTN", "FCN", "ResNet"],
    {
        "ArabicDigits": [98.8, 99.4, 99.6],
        "CharacterTrajectories": [97.0, 99.0, 99.0],
        "ECG": [91.0, 87.2, 86.7],
        "JapaneseVowels": [98.7, 99.3, 99.2],
        "KickvsPunch": [90.0, 54.0, 51.0],
        "Libras": [88.9, 96.4, 95.4],
        "Wafer": [99.1, 98.2, 98.9],
        "AUSLAN": [97.5, 97.5, 97.4],
        "UWave": [91.0, 93.4, 92.6],
    },
)

# Liu et al., 2021, Table 2.
GTN_TABLE_2 = _table(
    ["step", "step, mask", "channel", "channel, mask", "concatenation", "gate"],
    {
        "CharacterTrajectories": [96.0, 97.1, 96.9, 96.5, 97.5, 97.0],
        "ECG": [87.0, 84.0, 92.0, 89.0, 86.0, 91.0],
        "JapaneseVowels": [96.0, 97.3, 98.3, 97.6, 98.1, 98.7],
        "Libras": [82.0, 81.1, 88.3, 88.3, 90.5, 88.9],
        "Wafer": [97.0, 98.1, 96.9, 97.9, 97.9, 99.1],
    },
)

# Feng et al., 2024, Table 1.
KRONTIME_TABLE_1 = _table(
    ["1-NN", "ResNet18", "RandomShapelet", "DLinear", "TCN", "PatchTST", "KronTime"],
    {
        "BinaryHeartbeat": [58.5, 63.0, 58.5, 65.8, 70.7, 70.7, 70.7],
        "CatsDogs": [42.0, 57.0, 60.6, 51.6, 57.5, 81.0, 84.4],
        "EigenWorms": [50.0, 42.0, 69.2, 42.3, 76.9, 69.2, 76.9],
        "FaultDetectionA": [46.0, 99.0, float("nan"), 53.2, 98.6, 99.1, 99.6],
    },
)

# The published results in aeon-toolkit/multiverse.
HIVE_COTE_2 = _table(
    ["HIVE-COTE 2"],
    {"ERing": [98.9], "Epilepsy": [100.0], "Handwriting": [58.5], "LSST": [67.4], "NATOPS": [92.2]},
)
