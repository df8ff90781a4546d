<!-- Analysts get a larger guarantee and share it fairly, and long tasks can no longer fill the cluster. -->
<configuration>
  <property><name>yarn.scheduler.capacity.root.queues</name><value>etl,analysts,research</value></property>
  <property><name>yarn.scheduler.capacity.root.etl.capacity</name><value>45</value></property>
  <property><name>yarn.scheduler.capacity.root.etl.user-limit-factor</name><value>10</value></property>
  <property><name>yarn.scheduler.capacity.root.analysts.capacity</name><value>35</value></property>
  <property><name>yarn.scheduler.capacity.root.analysts.user-limit-factor</name><value>10</value></property>
  <property><name>yarn.scheduler.capacity.root.analysts.ordering-policy</name><value>fair</value></property>
  <property><name>yarn.scheduler.capacity.root.research.capacity</name><value>20</value></property>
  <property><name>yarn.scheduler.capacity.root.research.maximum-capacity</name><value>30</value></property>
  <property><name>yarn.scheduler.capacity.root.research.user-limit-factor</name><value>10</value></property>
</configuration>
