"""Pictures of results. They need matplotlib, which the `analysis` extra installs."""

# ruff: noqa: F403
from pydl.plot.alignments import *
from pydl.plot.captions import *
from pydl.plot.images import predictions as predictions
from pydl.plot.maps import words as words
from pydl.plot.networks import *
from pydl.plot.saving import check_picture as check_picture
from pydl.plot.translations import *
