from regal_agents.schedulers.heft import heft as one_pass
