from mohair.jobs.control_client import JobEndedError as JobEndedError
from mohair.jobs.control_client import JobFailedError as JobFailedError
from mohair.jobs.handle import Application as Application
from mohair.jobs.handle import Connection as Connection
from mohair.jobs.handle import JobStatus as JobStatus
from mohair.jobs.handle import KeyValueStore as KeyValueStore
from mohair.jobs.handle import current as current
from mohair.jobs.plan import Instance as Instance
from mohair.jobs.plan import RoleStatus as RoleStatus
from mohair.jobs.spec import Job as Job
from mohair.jobs.spec import Role as Role
from mohair.local.connecting import connect as connect
from mohair.model.errors import InputError as InputError
from mohair.model.errors import MohairError as MohairError
from mohair.model.errors import WaitTimeoutError as WaitTimeoutError

__version__: str
