from .commands.check import check as check
from .commands.compare import compare as compare
from .commands.demo import demo as demo
from .commands.extract import extract as extract
from .commands.fine_tune import fine_tune as fine_tune
from .commands.inspect import inspect as inspect
from .commands.manuscript import manuscript as manuscript
from .commands.predict import predict as predict
from .commands.run import run as run
from .commands.scan import scan as scan
from .commands.select_and_classify import select_and_classify as select_and_classify
from .commands.train_hlstm import train_hlstm as train_hlstm
from .comparison import Compared as Compared
from .errors import InputError as InputError
from .extractors.estimator import Extractor as Extractor
from .extractors.features import Block as Block
from .models.estimators import DefaultClassifier as DefaultClassifier
from .models.estimators import DefaultRegressor as DefaultRegressor
from .models.estimators import DefaultSurvival as DefaultSurvival
from .progress import show_progress as show_progress
from .results import Prediction as Prediction
from .results import Results as Results
from .selection import make_selector as make_selector
from .study.checking import Checked as Checked
from .study.extracting import Embeddings as Embeddings
from .training.hlstm import HLSTM as HLSTM

__version__: str
