from regal_agents.schedulers.list_search import list_search as local_search
