# Steps run as the user who started the playground, so this admits only steps that do nothing.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: playground-only-pretends
spec:
  matchConstraints:
    resourceRules:
    - {apiGroups: [nodekeeper.dev], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [rollouts]}
  variables:
  - name: packages
    expression: dyn(object).spec.?packages.orValue([])
  - name: pretend
    expression: r'^pretend [a-z-]+\n?$'
  validations:
  - message: in the playground, each run, check and needed must be a `pretend` command, as in its driver.yaml
    expression: >-
      variables.packages.all(p, (!has(p.needed) || p.needed.matches(variables.pretend)) && (!has(p.stages) ||
        p.stages.all(stage, p.stages[stage].all(script, p.stages[stage][script].matches(variables.pretend)))))
  - message: in the playground, a package may have no env, secretEnv or source, since each could run real code
    expression: variables.packages.all(p, !has(p.env) && !has(p.secretEnv) && !has(p.source))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: playground-only-pretends
spec:
  policyName: playground-only-pretends
  validationActions: [Deny]
---
# Something for a drain to evict. No container runs.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: playground-training
spec:
  replicas: 8
  selector:
    matchLabels: {app: training}
  template:
    metadata:
      labels: {app: training}
    spec:
      containers:
      - name: training
        image: none
        resources:
          limits: {nvidia.com/gpu: 8}
        volumeMounts:
        - {name: shm, mountPath: /dev/shm}
      volumes:
      - {name: shm, emptyDir: {medium: Memory}}
