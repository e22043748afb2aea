from pmjump.distributions.scene import Scene
from pmjump.distributions.births import Births
from pmjump.steppers.step_methods import JumpDiffusion, Langevin
from pmjump.steppers.jumps import Jump
from pmjump.distributions.closed_curve import ClosedCurve
from pmjump.distributions.template import Template
from pmjump.distributions.gibbs_texture import GibbsTexture
from pmjump.distributions.textures import *
from pmjump.distributions.network_texture import NetworkTexture
from pmjump.distributions.capacity import SceneFullError
from pmjump.analysis.consensus import consensus
