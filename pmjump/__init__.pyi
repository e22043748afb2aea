from ._grid import Grid as Grid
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
    plot_function as plot_function,
    plot_intensity as plot_intensity,
)
from .applications.anatomy.model import Variation as Variation, registration_model as registration_model
from .applications.anatomy.register import learn_variation as learn_variation, register as register
from .applications.anatomy.registration import Registration as Registration
from .applications.locate import locate as locate, location_model as location_model
from .applications.membranes.model import membrane_model as membrane_model
from .applications.membranes.trace import Membranes as Membranes, trace as trace
from .applications.membranes.train import train_membranes as train_membranes
from .applications.membranes.trained import MembraneModel as MembraneModel
from .applications.micrographs.demo import demo as demo
from .applications.micrographs.groups import Measurements as Measurements
from .applications.micrographs.model import micrograph_model as micrograph_model
from .applications.micrographs.segment import Segmentation as Segmentation, segment as segment
from .applications.micrographs.trained import MicrographModel as MicrographModel
from .applications.micrographs.training.train import train as train
from .applications.running.workers import Workers as Workers
from .applications.tracks.model import tracking_model as tracking_model
from .applications.tracks.simulation import simulate_flights as simulate_flights
from .applications.tracks.track import Tracking as Tracking, track as track
from .distributions.curves.closed import ClosedCurve as ClosedCurve
from .distributions.curves.kernels.polygons import (
    outline_area as outline_area,
    outline_window as outline_window,
    overlap_area as overlap_area,
)
from .distributions.curves.kernels.regions import coverage as coverage, region_integral as region_integral
from .distributions.curves.kernels.ribbons import ribbon as ribbon
from .distributions.curves.open import OpenCurve as OpenCurve
from .distributions.curves.template import Template as Template
from .distributions.curves.traced import TracedTemplate as TracedTemplate
from .distributions.deformations.deformation import Deformation as Deformation
from .distributions.deformations.fields import (
    Bend as Bend,
    Elastic as Elastic,
    Landmark as Landmark,
    LaplacianField as LaplacianField,
    Local as Local,
)
from .distributions.deformations.groups import (
    Calibration as Calibration,
    Rotation as Rotation,
    Scaling as Scaling,
    Shear as Shear,
    Translation as Translation,
)
from .distributions.deformations.sensors import (
    ContrastSensor as ContrastSensor,
    GaussianSensor as GaussianSensor,
    PoissonSensor as PoissonSensor,
)
from .distributions.scene.births import Births as Births
from .distributions.scene.capacity import SceneFullError as SceneFullError
from .distributions.scene.jumps import Jump as Jump
from .distributions.textures.classical import (
    GaussianTexture as GaussianTexture,
    GivenTexture as GivenTexture,
    IndependentTexture as IndependentTexture,
    PseudolikelihoodTexture as PseudolikelihoodTexture,
    Texture as Texture,
)
from .distributions.textures.likelihood import GibbsTexture as GibbsTexture
from .distributions.textures.network import NetworkTexture as NetworkTexture
from .distributions.tracks.camera import Camera as Camera, OpticalImages as OpticalImages
from .distributions.tracks.mesh import AIRCRAFT as AIRCRAFT, Mesh as Mesh
from .distributions.tracks.motions import RigidBodyMotion as RigidBodyMotion, SmoothMotion as SmoothMotion
from .distributions.tracks.sensor_array import ArraySnapshots as ArraySnapshots, SensorArray as SensorArray
from .distributions.tracks.track import Track as Track
from .steppers.cascade.step import Cascade as Cascade
from .steppers.comparison import compare_samplers as compare_samplers
from .steppers.jump_diffusion.annealing import anneal as anneal
from .steppers.jump_diffusion.checks.round_trip import check_jump as check_jump
from .steppers.jump_diffusion.evidence import log_evidence as log_evidence
from .steppers.jump_diffusion.exchange.step import Exchange as Exchange
from .steppers.jump_diffusion.step import JumpDiffusion as JumpDiffusion, Langevin as Langevin
from .steppers.to_disk import sample_to_disk as sample_to_disk

__version__: str
from .distributions.scene.jumps import SplitMerge as SplitMerge
from .distributions.scene.mark_distribution import MarkDistribution as MarkDistribution
from .distributions.scene.mark_prior import MarkPrior as MarkPrior
from .distributions.scene.region import Region as Region
from .steppers.jump_diffusion.move_check.check import MoveCheck as MoveCheck
