from pmjump.distributions.scene import Scene
from pmjump.distributions.births import Births
from pmjump.steppers.step_methods import JumpDiffusion, Langevin
from pmjump.steppers.jumps import Jump
