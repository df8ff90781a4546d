<!-- Any queue may borrow all that is idle, and keeps it until its tasks end. -->
<configuration>
  <property><name>yarn.scheduler.capacity.root.queues</name><value>etl,analysts,research</value></property>
  <property><name>yarn.scheduler.capacity.root.etl.capacity</name><value>60</value></property>
  <property><name>yarn.scheduler.capacity.root.etl.user-limit-factor</name><value>10</value></property>
  <property><name>yarn.scheduler.capacity.root.analysts.capacity</name><value>15</value></property>
  <property><name>yarn.scheduler.capacity.root.analysts.user-limit-factor</name><value>10</value></property>
  <property><name>yarn.scheduler.capacity.root.research.capacity</name><value>25</value></property>
  <property><name>yarn.scheduler.capacity.root.research.user-limit-factor</name><value>10</value></property>
</configuration>
