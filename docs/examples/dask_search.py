"""Spread a grid search over a Dask cluster. Here the cluster is two local processes."""

import joblib
from distributed import Client, LocalCluster
from sklearn.model_selection import GridSearchCV
from sktime.datasets import load_basic_motions

from gtnkron import GTNClassifier

if __name__ == "__main__":
    X, y = load_basic_motions(return_type="numpy3D")
    clf = GTNClassifier(max_epochs=10, random_state=0)
    search = GridSearchCV(clf, {"n_layers": [1, 2]}, cv=3, n_jobs=-1)
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None)
    with cluster, Client(cluster), joblib.parallel_config("dask"):
        search.fit(X, y)
    print(search.best_params_, search.best_score_)
