"""The table of what has been removed from Python and its scientific libraries, or changed in them.

In `REMOVED`, "module:name" stands in for a name, and a list of modules for a module. A method is listed under its
library and class. In `CHANGED`, a function is listed under its library and qualified name, and its stand-in is called
with it and then its arguments. A target that starts with a dot is in `stillflow.launch`.
"""


def _moved(old: str, new: str, names: str) -> dict[str, str]:
    """Names of one owner that another has. "a=b" says that `a` is called `b` there."""
    return {f"{old}.{name.partition('=')[0]}": f"{new}:{name.rpartition('=')[2]}" for name in names.split()}


REMOVED: dict[str, str] = {}
CHANGED: dict[str, str] = {}
STARRED: dict[str, list[str]] = {}
NEWLY_STARRED: dict[str, list[str]] = {}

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
    "__builtin__": f"{_LIBRARY}:builtin_module",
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
    **_moved("numpy", _FILES, "load=load_arrays save=save_arrays savez=save_arrays"),
    **_moved("random.Random", _LIBRARY, "choice=draw randint=draw randrange=draw sample=draw shuffle=draw"),
    **_moved("subprocess", _LIBRARY, "check_output=with_text_result"),
}

removed: dict[str, str] = {}
changed: dict[str, str] = {}
removed_words: set[str] = set()
changed_words: set[str] = set()


def select(python: int) -> None:
    """Puts in force the rows for a code base of Python 2 or 3."""
    global removed, changed, removed_words, changed_words
    removed = REMOVED | (REMOVED_WITH_PYTHON_2 if python == 2 else {})
    changed = CHANGED | (CHANGED_WITH_PYTHON_2 if python == 2 else {})
    removed_words = {path.rpartition(".")[2] for path in removed}
    changed_words = {path.rpartition(".")[2].removeprefix("openssl_") for path in changed}
