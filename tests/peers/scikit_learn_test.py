"""scikit-learn's models, as skl2onnx writes them by default, agree with ONNX Runtime."""

import numpy as np
import pytest
from skl2onnx import to_onnx
from sklearn import compose, decomposition, feature_selection, impute, linear_model, neural_network, preprocessing, svm
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from tools import assert_agree, ours, theirs

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((120, 5), np.float32) * 2 + 1
SCORES = X @ RANDOM.standard_normal((5, 4)) + RANDOM.standard_normal((120, 4))
SCORES -= SCORES.mean(0)
TWO, FOUR = np.where(SCORES[:, 0] > 0, 7, 3), SCORES.argmax(1) * 10
GAPS = np.where(RANDOM.random(X.shape) < 0.2, np.nan, X)
CODES = RANDOM.integers(2, 6, (120, 3))

CLASSIFIERS = [
    linear_model.LogisticRegression(),
    linear_model.RidgeClassifier(),
    linear_model.SGDClassifier(loss="log_loss", random_state=0),
    LinearDiscriminantAnalysis(),
    GaussianNB(),
    OneVsRestClassifier(linear_model.LogisticRegression()),
    make_pipeline(preprocessing.StandardScaler(), neural_network.MLPClassifier((8,), max_iter=20, random_state=0)),
    make_pipeline(feature_selection.SelectKBest(k=3), linear_model.LogisticRegression()),
    svm.LinearSVC(),
    *(svm.SVC(kernel=kernel) for kernel in ("linear", "poly", "rbf", "sigmoid")),
    svm.SVC(probability=True, random_state=0),
]
OTHERS = [
    (linear_model.LinearRegression(), X, SCORES),
    (linear_model.Lasso(0.1), X, SCORES[:, 0]),
    (neural_network.MLPRegressor(hidden_layer_sizes=(8,), max_iter=20), X, SCORES[:, 0]),
    (make_pipeline(preprocessing.RobustScaler(), decomposition.PCA(3), svm.SVR()), X, SCORES[:, 0]),
    (svm.LinearSVR(), X, SCORES[:, 0]),
    (svm.OneClassSVM(), X, None),
    (preprocessing.StandardScaler(), X.astype(np.float64), None),
    (make_pipeline(preprocessing.MaxAbsScaler(), preprocessing.PolynomialFeatures()), X, None),
    *((preprocessing.Normalizer(norm), X, None) for norm in ("l1", "l2", "max")),
    (preprocessing.Binarizer(threshold=0.5), X, None),
    (preprocessing.KBinsDiscretizer(3, encode="onehot-dense"), X, None),
    (impute.SimpleImputer(), GAPS, None),
    (preprocessing.OneHotEncoder(sparse_output=False), CODES, None),
    (preprocessing.OneHotEncoder(sparse_output=False, handle_unknown="ignore", drop="first"), CODES, None),
    (preprocessing.OrdinalEncoder(), CODES, None),
    (compose.make_column_transformer((preprocessing.MinMaxScaler(), [0, 3]), remainder="passthrough"), X, None),
]


def converted(model, x, y, folder):
    path = folder / "model.onnx"
    path.write_bytes(to_onnx(model.fit(x, y), x[:1]).SerializeToString())
    return path


def as_array(result):
    """ZipMap gives a dictionary for each row."""
    return np.array([list(row.values()) for row in result], np.float32) if isinstance(result, list) else result


@pytest.mark.parametrize(("model", "x", "y"), [(model, X, y) for model in CLASSIFIERS for y in (TWO, FOUR)] + OTHERS)
def test_model(model, x, y, tmp_path):
    path = converted(model, x, y, tmp_path)
    expected = {name: as_array(result) for name, result in theirs(path, {"X": x}).items()}
    assert_agree(ours(path, {"X": x}), expected, 1e-4)


@pytest.mark.parametrize(
    ("model", "y", "reason"),
    [
        (DecisionTreeClassifier(), TWO, "not supported: ai.onnx.ml.TreeEnsembleClassifier"),
        (linear_model.LogisticRegression(), TWO.astype(str), "holds strings"),
    ],
)
def test_refusal(model, y, reason, tmp_path):
    with pytest.raises(AssertionError, match=reason):
        ours(converted(model, X, y, tmp_path), {"X": X})
