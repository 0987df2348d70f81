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

# The archive's own splits: resample 0 in time-series-machine-learning/tsml-eval.
UCR = _table(
    ["HIVE-COTE 2", "MultiRocket-Hydra", "H-InceptionTime", "MiniRocket"],
    {
        "ACSF1": [91.0, 90.0, 95.0, 91.0],
        "Adiac": [80.56, 83.38, 84.14, 81.59],
        "ArrowHead": [86.86, 86.29, 87.43, 86.29],
        "BeetleFly": [95.0, 90.0, 75.0, 85.0],
        "CBF": [100.0, 99.56, 99.89, 99.89],
        "Car": [90.0, 93.33, 86.67, 91.67],
        "Chinatown": [98.25, 97.96, 97.38, 98.25],
        "Coffee": [100.0, 100.0, 100.0, 100.0],
        "CricketX": [82.82, 81.28, 84.1, 82.05],
        "CricketY": [84.62, 85.13, 85.9, 82.82],
        "CricketZ": [85.9, 83.85, 85.38, 82.82],
        "DistalPhalanxOutlineAgeGroup": [76.26, 76.98, 76.98, 73.38],
        "DistalPhalanxOutlineCorrect": [77.54, 79.35, 79.35, 78.99],
        "DistalPhalanxTW": [71.94, 68.35, 64.75, 65.47],
        "ECG200": [86.0, 92.0, 91.0, 91.0],
        "EOGHorizontalSignal": [65.19, 63.26, 65.47, 61.33],
        "EOGVerticalSignal": [55.8, 51.93, 51.93, 52.21],
        "Earthquakes": [74.82, 73.38, 75.54, 72.66],
        "FaceAll": [88.22, 80.59, 80.3, 80.65],
        "FaceFour": [100.0, 95.45, 95.45, 98.86],
        "FacesUCR": [96.54, 95.9, 96.88, 96.05],
        "GunPoint": [100.0, 100.0, 100.0, 99.33],
        "GunPointAgeSpan": [100.0, 100.0, 99.68, 99.68],
        "GunPointMaleVersusFemale": [100.0, 100.0, 100.0, 100.0],
        "GunPointOldVersusYoung": [100.0, 100.0, 100.0, 100.0],
        "Haptics": [55.52, 51.95, 56.82, 52.92],
        "InsectEPGRegularTrain": [100.0, 100.0, 100.0, 100.0],
        "InsectEPGSmallTrain": [100.0, 100.0, 100.0, 99.2],
        "ItalyPowerDemand": [96.99, 96.7, 96.7, 96.31],
        "Meat": [93.33, 93.33, 93.33, 96.67],
        "MoteStrain": [96.88, 94.49, 88.1, 92.65],
        "OSULeaf": [96.69, 97.11, 95.04, 95.87],
        "PhalangesOutlinesCorrect": [83.8, 83.33, 84.73, 84.03],
        "PigAirwayPressure": [98.08, 73.08, 93.75, 86.54],
        "PigCVP": [95.19, 89.42, 96.63, 94.71],
        "Plane": [100.0, 100.0, 100.0, 100.0],
        "RefrigerationDevices": [55.2, 52.8, 53.87, 48.0],
        "ScreenType": [57.07, 55.73, 57.6, 46.13],
        "ShapeletSim": [100.0, 100.0, 98.89, 100.0],
        "ShapesAll": [91.83, 92.5, 92.67, 92.33],
        "SmoothSubspace": [98.0, 97.33, 98.0, 95.33],
        "Wine": [92.59, 90.74, 64.81, 85.19],
    },
)
