"""The table of what has been removed from Python and its scientific libraries, or changed in them.

In `REMOVED`, "module:name" stands in for a name, and a list of modules for a module. A method is listed under its
library and class. In `CHANGED`, a function is listed under its library and qualified name, and its stand-in is called
with it and then its arguments. A target that starts with a dot is in `stillflow.launch`.
"""


def _moved(old: str, new: str, names: str) -> dict[str, str]:
    """Names of one owner that another has. "a=b" says that `a` is called `b` there."""
    return {f"{old}.{name.partition('=')[0]}": f"{new}:{name.rpartition('=')[2]}" for name in names.split()}


_ARRAYS, _FRAMES, _IMAGES, _LEARNING, _PLOTS, _STANDARD = (
    f".dropped.{name}" for name in ("arrays", "frames", "images", "learning", "plots", "standard")
)
_NUMPY_ALIASES = (
    "Inf=inf Infinity=inf infty=inf PINF=inf NaN=nan NAN=nan float_=float64 complex_=complex128 string_=bytes_ "
    "unicode_=str_ bool8=bool_ int0=intp alltrue=all sometrue=any product=prod cumproduct=cumprod round_=round "
    "mat=asmatrix row_stack=vstack trapz=trapezoid rank=ndim"
)
_SCIPY_ALIASES = (
    "absolute arange argmax argsort around array asarray concatenate cos dot exp float32 float64 hstack inf isnan "
    "linspace log maximum mean minimum nan ones pi random shape sin sqrt std subtract sum vstack where zeros"
)
_NETWORKX = (
    "adj_matrix=adjacency_matrix from_numpy_matrix=from_numpy_array from_scipy_sparse_matrix=from_scipy_sparse_array"
)
_ABSTRACT = (
    "Callable Container Hashable Iterable Iterator Mapping MutableMapping MutableSequence MutableSet Sequence Set"
)

REMOVED = {
    # Python
    "cgi": "",
    "distutils": "",
    "distutils.util": "",
    "distutils.version": "",
    "imp": "",
    **_moved("base64", "base64", "decodestring=decodebytes encodestring=encodebytes"),
    **_moved("cgi", _STANDARD, "escape"),
    **_moved("collections", "collections.abc", f"{_ABSTRACT} Sized"),
    **_moved("configparser", "configparser", "SafeConfigParser=ConfigParser"),
    **_moved("distutils.util", _STANDARD, "strtobool"),
    **_moved("distutils.version", _STANDARD, "LooseVersion StrictVersion"),
    **_moved("fractions", "math", "gcd"),
    **_moved("imp", "importlib", "reload"),
    **_moved("imp", _STANDARD, "load_source"),
    **_moved("inspect", _STANDARD, "getargspec"),
    **_moved("threading.Thread", _STANDARD, "isAlive=is_alive"),
    **_moved("time", "time", "clock=process_time"),
    **_moved("unittest.TestCase", _STANDARD, "assertEquals=assert_equal assertRaisesRegexp=assert_raises_regex"),
    **_moved("unittest.TestCase", _STANDARD, "assertItemsEqual=assert_count_equal"),
    **_moved("xml.Element", _STANDARD, "getchildren=children"),
    # NumPy
    "numpy.math": "math",
    **_moved("numpy", "builtins", "alen=len complex float int object str unicode=str"),
    **_moved("numpy", "numpy", _NUMPY_ALIASES),
    **_moved("numpy", "numpy.exceptions", "AxisError ComplexWarning RankWarning VisibleDeprecationWarning"),
    **_moved("numpy", _ARRAYS, "NINF asfarray asscalar cast in1d"),
    **_moved("numpy.lib", "numpy", "pad"),
    **_moved("numpy.ndarray", _ARRAYS, "itemset ptp tostring"),
    # SciPy
    "scipy.misc": "",
    "scipy.sparse.linalg.eigen": "scipy.sparse.linalg",
    "scipy.sparse.linalg.eigen.arpack": "scipy.sparse.linalg",
    **_moved("scipy", "numpy", _SCIPY_ALIASES),
    **_moved("scipy.spmatrix", _ARRAYS, "A=dense"),
    **_moved("scipy.integrate", "scipy.integrate", "cumtrapz=cumulative_trapezoid simps=simpson trapz=trapezoid"),
    **_moved("scipy.misc", "scipy.special", "comb factorial logsumexp"),
    **_moved("scipy.misc", _IMAGES, "bytescale fromimage imread imresize imrotate imsave toimage"),
    **_moved("scipy.ndimage", _IMAGES, "imread"),
    **_moved("scipy.signal", "scipy.signal.windows", "blackman gaussian hamming hann hanning=hann"),
    # scikit-learn
    "sklearn.cross_validation": "sklearn.model_selection",
    "sklearn.datasets.samples_generator": "sklearn.datasets",
    "sklearn.externals.joblib": "joblib",
    "sklearn.externals.six": "six",
    "sklearn.grid_search": "sklearn.model_selection",
    "sklearn.learning_curve": "sklearn.model_selection",
    "sklearn.utils.linear_assignment_": "",
    **_moved("sklearn.BaseEstimator", _LEARNING, "get_feature_names"),
    **_moved("sklearn.cross_validation", _LEARNING, "KFold ShuffleSplit StratifiedKFold StratifiedShuffleSplit"),
    **_moved("sklearn.preprocessing", _LEARNING, "Imputer"),
    **_moved("sklearn.utils.linear_assignment_", _LEARNING, "linear_assignment"),
    # Matplotlib
    **_moved("matplotlib.Axes", _PLOTS, "set_axis_bgcolor"),
    **_moved("matplotlib.FigureCanvasBase", _PLOTS, "set_window_title tostring_rgb"),
    **_moved("matplotlib.cm", "matplotlib.pyplot", "get_cmap"),
    **_moved("matplotlib.mlab", _PLOTS, "normpdf"),
    **_moved("matplotlib.pyplot", _PLOTS, "hold"),
    # pandas
    "pandas.np": "numpy",
    **_moved("pandas", "datetime", "datetime"),
    **_moved("pandas", "pandas.plotting", "scatter_matrix"),
    **_moved("pandas", _FRAMES, "rolling_mean rolling_std rolling_sum"),
    **_moved("pandas.NDFrame", _FRAMES, "append applymap as_matrix get_value iteritems=items ix set_value"),
    # Others
    **_moved("networkx", "networkx", _NETWORKX),
    **_moved("networkx.Graph", _STANDARD, "node=nodes"),
    **_moved("PIL.Image", "PIL.Image", "ANTIALIAS=LANCZOS CUBIC=BICUBIC LINEAR=BILINEAR"),
    **_moved("h5py.Dataset", _STANDARD, "value=whole_dataset"),
}
CHANGED = {
    **_moved("_io", _STANDARD, "open=open_file"),
    **_moved("io", _STANDARD, "open=open_file"),
    **_moved("random.Random", _STANDARD, "randint=whole_bounds randrange=whole_bounds sample"),
    **_moved("re", _STANDARD, "split"),
    **_moved("numpy", _ARRAYS, "array=ragged asarray=ragged save=ragged shape=ragged load linspace"),
    **_moved("numpy", _ARRAYS, "column_stack=stack dstack=stack hstack=stack stack vstack=stack"),
    **_moved("numpy", _ARRAYS, "fromstring=from_string set_printoptions=print_options"),
    **_moved("sklearn", _LEARNING, "KFold=unshuffled StratifiedKFold=unshuffled"),
    **_moved("sklearn", _LEARNING, "Perceptron=descent SGDClassifier=descent SGDRegressor=descent"),
    **_moved("sklearn", _LEARNING, "LogisticRegression=logistic"),
    **_moved("matplotlib", _PLOTS, "gca subplot use=use_style"),
    **_moved("matplotlib.FigureBase", _PLOTS, "add_subplot=subplot gca"),
    **_moved("mpl_toolkits", _PLOTS, "Axes3D=axes_3d"),
    **_moved("pandas", _FRAMES, "concat=with_axis get_dummies read_csv read_table=read_csv"),
    **_moved("pandas.DataFrame", _FRAMES, "corr=of_numbers drop=with_axis"),
    **_moved("pandas.DataFrame", _FRAMES, "mean=of_numbers median=of_numbers std=of_numbers"),
    **_moved("pandas.GroupBy", _FRAMES, "mean=of_numbers"),
    **_moved("pandas.NDFrame", _FRAMES, "fillna"),
    **_moved("yaml", _STANDARD, "load=load_yaml"),
}
COMMON_WORDS = {"re.split"}
"""These are looked up only where they are spelled in full, which spares every other `split`."""
RENAMED_KEYWORDS = {
    "matplotlib.Axes.hist": {"normed": "density"},
    "matplotlib.boxplot": {"labels": "tick_labels"},
    "matplotlib.grid": {"b": "visible"},
    "matplotlib.hist": {"normed": "density"},
    "numpy.histogram": {"normed": "density"},
    "numpy.percentile": {"interpolation": "method"},
    "numpy.quantile": {"interpolation": "method"},
    "numpy.reshape": {"newshape": "shape"},
    "sklearn.OneHotEncoder": {"sparse": "sparse_output"},
    "sklearn.TSNE": {"n_iter": "max_iter"},
}
LINE_SETTINGS = ("pgf.preamble", "text.latex.preamble")
STARRED = {"numpy": [alias.partition("=")[0] for alias in _NUMPY_ALIASES.split()]}
"""What `import *` no longer brings."""
NEWLY_STARRED = {"numpy": ["abs", "bool", "max", "min", "pow", "round"]}
"""What it now brings, in place of Python's own names."""

_LIBRARY, _FILES = ".python2.library", ".python2.files"
REMOVED_WITH_PYTHON_2 = {
    "BaseHTTPServer": "http.server",
    "ConfigParser": "configparser",
    "Cookie": "http.cookies",
    "HTMLParser": "html.parser",
    "Queue": "queue",
    "SimpleHTTPServer": "http.server",
    "SocketServer": "socketserver",
    "StringIO": "",
    "Tkinter": "tkinter",
    "UserDict": "collections",
    "__builtin__": ".python2.builtin_names:builtin_module",
    "cPickle": "pickle",
    "cStringIO": "",
    "commands": "subprocess",
    "cookielib": "http.cookiejar",
    "copy_reg": "copyreg",
    "exceptions": "builtins",
    "htmlentitydefs": "html.entities",
    "httplib": "http.client",
    "sets": "",
    "thread": "_thread",
    "urllib2": "urllib.request urllib.error urllib.parse",
    "urlparse": "urllib.parse",
    "xmlrpclib": "xmlrpc.client",
    **_moved("StringIO", _FILES, "StringIO=string_file"),
    **_moved("cStringIO", _FILES, "StringIO=string_file"),
    **_moved("sets", "builtins", "Set=set ImmutableSet=frozenset"),
    **_moved("itertools", "builtins", "izip=zip imap=map ifilter=filter"),
    **_moved("itertools", "itertools", "izip_longest=zip_longest ifilterfalse=filterfalse"),
    **_moved("operator", ".python2.operations", "div=divide"),
    **_moved("os", "os", "getcwdu=getcwd"),
    **_moved("string", "string", "letters=ascii_letters lowercase=ascii_lowercase uppercase=ascii_uppercase"),
    **_moved("string", "builtins", "atof=float atoi=int maketrans=str.maketrans"),
    **_moved("string", "builtins", "lower=str.lower upper=str.upper split=str.split strip=str.strip"),
    **_moved("string", "builtins", "find=str.find replace=str.replace zfill=str.zfill"),
    **_moved("sys", "sys", "maxint=maxsize"),
    **_moved("sys", _LIBRARY, "setdefaultencoding=set_default_encoding"),
    **_moved(
        "types", "builtins", "DictType=dict FloatType=float IntType=int ListType=list StringType=str TupleType=tuple"
    ),
    **_moved("urllib", "urllib.parse", "quote quote_plus unquote unquote_plus urlencode"),
    **_moved("urllib", "urllib.request", "URLopener pathname2url urlcleanup urlopen urlretrieve"),
    **_moved("builtins.object", _LIBRARY, "has_key iteritems iterkeys itervalues next=next_"),
    **_moved("builtins.object", _LIBRARY, "viewitems viewkeys viewvalues"),
    **_moved("builtins.function", _LIBRARY, "func_name=function_name func_code=function_code"),
    **_moved("builtins.method", _LIBRARY, "func_name=function_name im_func=bound_function im_self=bound_object"),
    **_moved("builtins.BaseException", _LIBRARY, "message"),
    **_moved("builtins.str", _LIBRARY, "decode"),
    **_moved("builtins.bytes", _LIBRARY, "encode"),
}
CHANGED_WITH_PYTHON_2 = {
    **_moved("_csv", _FILES, "reader=read_csv"),
    **_moved("_hashlib", _LIBRARY, "openssl_md5=with_bytes openssl_sha1=with_bytes openssl_sha256=with_bytes"),
    **_moved("_pickle", _FILES, "load=load_pickle loads=load_pickled_string dump=dump_pickle"),
    **_moved("_struct", _LIBRARY, "unpack=with_bytes"),
    **_moved("builtins.list", _LIBRARY, "sort"),
    **_moved("builtins.str", _LIBRARY, "translate"),
    **_moved("math", _LIBRARY, "ceil=as_float floor=as_float"),
    **_moved("numpy", _FILES, "load=load_arrays save=save_arrays"),
    **_moved("numpy", _LIBRARY, "divide=divide_arrays"),
    **_moved("stillflow", _LIBRARY, "BytesList=bytes_list"),
    **_moved("random.Random", _LIBRARY, "choice=draw randint=draw randrange=draw sample=draw shuffle=draw"),
    **_moved("subprocess", _LIBRARY, "check_output=with_text_result"),
}

removed: dict[str, str] = {}
changed: dict[str, str] = {}
removed_words: set[str] = set()
changed_words: set[str] = set()
renamed_words = {path.rpartition(".")[2] for path in RENAMED_KEYWORDS}
old_keywords = {None, *(keyword for renamed in RENAMED_KEYWORDS.values() for keyword in renamed)}
"""None is for `**keywords`."""
words: set[bytes] = set()
"""A line without any of these needs no rewriting."""


def select(python: int) -> None:
    """Puts in force the rows for a code base of Python 2 or 3."""
    global removed, changed, removed_words, changed_words, words
    removed = REMOVED | (REMOVED_WITH_PYTHON_2 if python == 2 else {})
    changed = CHANGED | (CHANGED_WITH_PYTHON_2 if python == 2 else {})
    removed_words = {path.rpartition(".")[2] for path in removed}
    changed_words = {path.rpartition(".")[2].removeprefix("openssl_") for path in changed.keys() - COMMON_WORDS}
    others = "StopIteration", "__next__", "inplace", "next", "preamble", "re"
    words = {word.encode() for word in (*removed_words, *changed_words, *renamed_words, *STARRED, *others)}
