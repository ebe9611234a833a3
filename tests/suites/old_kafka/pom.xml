<project>
  <!-- A broker that has no topic ids, and still takes the oldest requests. -->
  <modelVersion>4.0.0</modelVersion>
  <groupId>cotenant</groupId>
  <artifactId>old-kafka</artifactId>
  <version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <version>2.7.2</version>
    </dependency>
  </dependencies>
</project>
