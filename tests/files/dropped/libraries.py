"""Prints the same with the libraries of 2018 and under `stillflow run`.

Record with `python2.7 libraries.py > libraries.txt`, on NumPy 1.16.2, SciPy 1.2, scikit-learn 0.19, Matplotlib 2.2 and
pandas 0.24.
"""
from __future__ import division, print_function

import base64, collections, fractions, imp, inspect, io, os, random, tempfile, threading, time, warnings
from distutils.util import strtobool
from distutils.version import LooseVersion, StrictVersion

import matplotlib
matplotlib.use("Agg")
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import scipy.misc
import sklearn.cross_validation
from matplotlib import cm, mlab
from mpl_toolkits.mplot3d import Axes3D
from numpy import *
from PIL import Image
from scipy import ndimage, sparse
from scipy.misc import imresize, logsumexp
from scipy.sparse.linalg.eigen.arpack import eigsh
from sklearn.cross_validation import KFold, ShuffleSplit, StratifiedKFold, train_test_split
from sklearn.datasets.samples_generator import make_blobs
from sklearn.externals import joblib
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.manifold import TSNE
from sklearn.preprocessing import Imputer, OneHotEncoder
from sklearn.utils.linear_assignment_ import linear_assignment

warnings.simplefilter("ignore")
folder = tempfile.mkdtemp()


def show(*values):
    print(*[np.round(np.asarray(value, np.float), 4).tolist() for value in values])


# Python
print(time.clock() > 0, isinstance([], collections.Iterable), fractions.gcd(4, 6), len(base64.encodestring(b"a")))
print(inspect.getargspec(lambda a, b=1, **c: 0), threading.Thread().isAlive(), strtobool("Yes"), imp.reload(time) is time)
print(LooseVersion("1.10.0") > LooseVersion("1.9"), LooseVersion("1.4.1") >= "1.5", StrictVersion("1.4") == "1.4.0")
print(open(__file__, "rU").read(3))

# NumPy
print(np.int is int, np.zeros(1, np.object).dtype, np.math.factorial(3), np.NINF, NaN, mat([1]).shape, max(1, 2), round(1.2) == 1)
rows = [[1, 2], [3]]
print(np.array(rows).tolist(), array([np.ones((2, 1)), np.ones((2, 2))][:1] + [np.ones(3)]).shape, np.shape(rows))
np.save(os.path.join(folder, "rows"), rows)
print(np.load(os.path.join(folder, "rows.npy")).tolist(), np.array([1], copy=False))
try:
    np.array(rows, dtype=np.float32)
except ValueError:
    print("refused")
x = np.arange(4, dtype=np.uint8).reshape(2, 2)
x.itemset((0, 1), 7)
x.itemset(3, 9)
np.set_printoptions(threshold=np.inf)
show(np.fromstring(x.tostring(), np.uint8), np.fromstring("1 2", sep=" "), x.ptp(), np.asscalar(x[:1, 0]), np.in1d(x, [7]))
show(np.vstack(row for row in x), np.linspace(0, 1, 3.0), np.asfarray([1]), np.product([2, 3]), np.histogram([1, 2], 2, normed=True)[0])
cells = np.zeros((2, 2))
cells[0, 1] = np.ones(1)
cells[1][1] += np.full((1, 1), 2.5)
try:
    cells[0, 0] = np.ones(2)
except ValueError:
    print(cells.tolist(), float(np.ones(1)), int(np.ones((1, 1))))

# SciPy
grey = np.arange(30.0).reshape(5, 6) ** 2
colour = np.dstack([grey, grey[::-1], -grey])
path = os.path.join(folder, "image.png")
scipy.misc.imsave(path, colour)
show(scipy.misc.imread(path)[0], scipy.misc.imread(path, flatten=True)[1], ndimage.imread(path, mode="L")[2])
show(imresize(grey, (2, 3)), imresize(grey, 50, "nearest"), imresize(colour, 0.4, "bicubic"), imresize(grey, [1, 2], mode="F"))
show(scipy.misc.bytescale(grey[0], high=9), scipy.misc.toimage(grey, cmin=0, cmax=100), scipy.misc.imrotate(grey, 180)[0])
show(logsumexp([1, 2]), eigsh(np.diag([1.0, 2, 3]), 1)[0], sparse.eye(2).tocsr().A, scipy.zeros(1), Image.ANTIALIAS)

# scikit-learn
show(*train_test_split(np.arange(6), random_state=0))
show(*[test for splits in (KFold(5, n_folds=2), ShuffleSplit(10, 2, random_state=0), StratifiedKFold([0, 0, 1, 1], 2)) for _, test in splits])
show(len(sklearn.cross_validation.KFold(4, 2)), Imputer().fit_transform([[1], [np.nan], [3]]), linear_assignment(np.array([[2, 1], [1, 2]])))
show(OneHotEncoder(sparse=False).fit_transform([[0], [1]]), make_blobs(3)[0].shape, len(joblib.dump(1, path)))
print(*CountVectorizer().fit(["bb aa"]).get_feature_names() + [type(TSNE(n_iter=300)).__name__])

# Matplotlib
plt.style.use("seaborn-white")
plt.subplot(4 / 2, 1, 1)
plt.grid(b=True)
plt.hold(True)
show(plt.hist([1, 2], 2, normed=True)[0], mlab.normpdf(0, 0, 1), cm.get_cmap("gray")(0))
figure = plt.figure(figsize=(1, 1), dpi=10)
figure.canvas.set_window_title("title")
figure.canvas.draw()
print(len(figure.canvas.tostring_rgb()), figure.gca(projection="3d").name, len(Axes3D(plt.figure()).figure.axes))

plt.rcParams.update({"pgf.preamble": ["%a", "%b"]})
plt.rcParams["text.latex.preamble"] = ["%c"]
print("%b" in plt.rcParams["pgf.preamble"], "%c" in plt.rcParams["text.latex.preamble"])
plt.figure()
plt.boxplot([[1, 2]], labels=["box"])
print(plt.gca().get_xticklabels()[0].get_text())
show(np.cast["int32"]([1.5]), np.lib.pad([1], 1, "constant"), np.reshape([1, 2], newshape=[2, 1]))
show(np.percentile([1, 2], 30, interpolation="higher"))

# scikit-learn's linear models
from sklearn.linear_model import LogisticRegression, Perceptron, SGDClassifier
points, classes = [[-9, 0], [9, 0], [0, 9]], [0, 1, 2]
for model in (
    Perceptron(max_iter=20, tol=-np.inf, random_state=0),
    SGDClassifier(loss="log", n_iter=20, random_state=0),
    LogisticRegression(multi_class="multinomial", solver="lbfgs"),
):
    show(model.fit(points, classes).predict(points))

# An array of one element as a number
import math
one = np.array([4])
print("%s %.1f%% %d" % (one, one, one), "%g" % one, "%s %d" % ("a", 1), "%(a)s" % {"a": 1}, math.sqrt(one))

# pandas
frame = pd.read_csv(io.StringIO(u"a b c\n1 x 2\n3 y\n5 x 6 7\n"), delim_whitespace=True, error_bad_lines=False, warn_bad_lines=False)
show(frame.mean(), frame.drop("b", 1).fillna(method="ffill").as_matrix(), frame.as_matrix(["a"]), frame.groupby("b").mean())
show(frame.ix[0:1, 0], frame.ix[:, 2:].shape, frame.ix[frame.a > 1, "a"], pd.concat([frame.a, pd.get_dummies(frame.b)], 1).values)
frame["c"].fillna(4, inplace=True)
frame.a.replace(3, 8, inplace=True)
frame["a"][frame.b == "x"] = 0.5
frame.ix[1, "c"] += 1
show(frame.drop("b", 1), frame.append({"a": 9}, ignore_index=True).a, frame.a.append(frame.c), frame.get_value(1, "c"))
show(list(frame.a.iteritems()), frame[["a"]].applymap(abs), frame.set_value(0, "a", 2).a)
print(pd.get_dummies(frame.b).values.dtype)
