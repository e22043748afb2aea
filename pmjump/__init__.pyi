from ._scene import Scene as Scene
from .analysis.catalogue import catalogue as catalogue
from .analysis.consensus import Consensus as Consensus, consensus as consensus
from .analysis.counts import (
    bayes_factor as bayes_factor,
    count_probabilities as count_probabilities,
    diagnose as diagnose,
)
from .analysis.plots import (
    plot_count as plot_count,
    plot_count_trace as plot_count_trace,
    plot_intensity as plot_intensity,
)
from .applications.micrographs.demo import demo as demo
from .applications.micrographs.model import MicrographModel as MicrographModel
from .applications.micrographs.segment import Segmentation as Segmentation, segment as segment
from .applications.micrographs.train import train as train
from .distributions.births import Births as Births
from .distributions.capacity import SceneFullError as SceneFullError
from .distributions.closed_curve import ClosedCurve as ClosedCurve
from .distributions.gibbs_texture import GibbsTexture as GibbsTexture
from .distributions.network_texture import NetworkTexture as NetworkTexture
from .distributions.template import Template as Template
from .distributions.textures import (
    GaussianTexture as GaussianTexture,
    GivenTexture as GivenTexture,
    IndependentTexture as IndependentTexture,
    PseudolikelihoodTexture as PseudolikelihoodTexture,
    Texture as Texture,
)
from .ops.polygons import outline_area as outline_area, outline_window as outline_window, overlap_area as overlap_area
from .ops.regions import coverage as coverage, region_integral as region_integral
from .steppers.annealing import anneal as anneal
from .steppers.comparison import compare_samplers as compare_samplers
from .steppers.jump_check import check_jump as check_jump
from .steppers.jumps import Jump as Jump
from .steppers.step_methods import JumpDiffusion as JumpDiffusion, Langevin as Langevin

__version__: str
