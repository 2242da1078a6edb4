apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: rollouts.nodekeeper.dev
spec:
  group: nodekeeper.dev
  names:
    categories:
    - nodekeeper
    kind: Rollout
    plural: rollouts
    shortNames:
    - nkrollout
    - nkrollouts
    singular: rollout
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.counts.selected
      name: Nodes
      type: integer
    - jsonPath: .status.counts.done
      name: Done
      type: integer
    - jsonPath: .status.counts.inProgress
      name: Working
      type: integer
    - jsonPath: .status.counts.blocked
      name: Blocked
      type: integer
    - jsonPath: .status.counts.failed
      name: Failed
      type: integer
    - jsonPath: .status.counts.lost
      name: Lost
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Packages to put on a set of nodes, a few nodes at a time.
        properties:
          spec:
            description: >-
              What to install, on which nodes, and how many of them may be out of service at
              once.
            properties:
              budget:
                default: {}
                description: How many of the selected nodes may hold a slot at once.
                properties:
                  count:
                    format: uint32
                    maximum: 4294967295.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  percent:
                    description: A percentage of the selected nodes, rounded down, and at least one node.
                    format: uint32
                    maximum: 100.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                type: object
                x-kubernetes-validations:
                - message: give count or percent, not both
                  rule: "!(has(self.count) && has(self.percent))"
              canary:
                description: >-
                  Healthy nodes that go first. The rest wait for `agent fleet promote`, after
                  each edit of the packages.
                nullable: true
                properties:
                  count:
                    description: >-
                      The default is every healthy node that `nodeSelector` selects, or 1 without a
                      selector.
                    format: uint32
                    maximum: 4294967295.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  nodeSelector:
                    default: {}
                    description: Which of the Rollout's nodes may be canaries.
                    properties:
                      matchExpressions:
                        items:
                          properties:
                            key:
                              type: string
                            operator:
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: In and NotIn need values, and the other operators take none
                            rule: >-
                              (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                              0)
                        maxItems: 100
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                type: object
              compartments:
                default: []
                items:
                  description: >-
                    A part of a Rollout's nodes that goes at its own pace. A node is in the first
                    that selects it.
                  properties:
                    budget:
                      default: {}
                      description: A number of the selected nodes. The default is one.
                      properties:
                        count:
                          format: uint32
                          maximum: 4294967295.0
                          minimum: 1.0
                          nullable: true
                          type: integer
                        percent:
                          description: A percentage of the selected nodes, rounded down, and at least one node.
                          format: uint32
                          maximum: 100.0
                          minimum: 1.0
                          nullable: true
                          type: integer
                      type: object
                      x-kubernetes-validations:
                      - message: give count or percent, not both
                        rule: "!(has(self.count) && has(self.percent))"
                    name:
                      maxLength: 253
                      pattern: ^[A-Za-z0-9_](\.?[A-Za-z0-9_-])*\.?$
                      type: string
                    nodeSelector:
                      properties:
                        matchExpressions:
                          items:
                            properties:
                              key:
                                type: string
                              operator:
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - message: In and NotIn need values, and the other operators take none
                              rule: >-
                                (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                                0)
                          maxItems: 100
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          type: object
                      type: object
                    strategy:
                      description: The default is the Rollout's strategy.
                      nullable: true
                      properties:
                        delta:
                          description: What a linear strategy adds to each batch. The default is 1.
                          format: uint32
                          maximum: 4294967295.0
                          minimum: 1.0
                          nullable: true
                          type: integer
                        growthFactor:
                          description: What an exponential strategy multiplies each batch by. The default is 2.
                          format: uint32
                          maximum: 4294967295.0
                          minimum: 2.0
                          nullable: true
                          type: integer
                        initialBatch:
                          default: 1
                          format: uint32
                          maximum: 4294967295.0
                          minimum: 1.0
                          type: integer
                        soak:
                          description: >-
                            The pause after each batch. Until it ends, a new hardware fault on a finished
                            node is a failure.
                          maxLength: 256
                          nullable: true
                          type: string
                          x-kubernetes-validations:
                          - message: "this is not a duration; write one with a unit: 30s, 10m, 1h 30m"
                            rule: >-
                              self.matches(r'^\+?((0+\s*(y|yrs?|years?)(,\s)?\s*)?(0+\s*(mos?|months?)(,\s)?\s*)?(\d+\s*(w|wks?|weeks?)(,\s)?\s*)?(\d+\s*(d|days?)(,\s)?\s*)?(\d+:\d+:\d+([.,]\d{1,9})?\s*|(\d+([.,]\d{1,9})?\s*(h|hrs?|hours?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*(m|mins?|minutes?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*(s|secs?|seconds?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*(ms|msecs?|millis?|milliseconds?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*([uµ]s|[uµ]secs?|micros?|microseconds?)(,\s)?\s*)?(\d+\s*(ns|nsecs?|nanos?|nanoseconds?)(,\s)?\s*)?)|(?i:P(0+Y)?(0+M)?(\d+W)?(\d+D)?(T(\d+([.,]\d{1,9})?H)?(\d+([.,]\d{1,9})?M)?(\d+([.,]\d{1,9})?S)?)?))$') && !self.matches(r',\s*$|[Tt]$|\d[.,]\d+\D+\d')
                          - message: this duration must be above zero
                            rule: self.matches('[1-9]')
                          - message: this duration is longer than the limit of 366d
                            rule: >-
                              double('0' + self.find(r'(?i)[\d.,]+\s*w').find(r'^\d+')) * 604800.0 +
                              double('0' + self.find(r'(?i)[\d.,]+\s*d').find(r'^\d+')) * 86400.0 + double('0' +
                              self.find(r'(?i)[\d.,]+\s*h').find(r'^\d+')) * 3600.0 + double('0' +
                              self.find(r'(?i)[\d.,]+\s*m($|[^a-z]|in)').find(r'^\d+')) * 60.0 + double('0' +
                              self.find(r'(?i)[\d.,]+\s*s').find(r'^\d+')) * 1.0 <= 31622400.0
                        type:
                          enum:
                          - fixed
                          - linear
                          - exponential
                          type: string
                      required:
                      - type
                      type: object
                      x-kubernetes-validations:
                      - message: only a linear strategy takes delta
                        rule: "!has(self.delta) || self.type == 'linear'"
                      - message: only an exponential strategy takes growthFactor
                        rule: "!has(self.growthFactor) || self.type == 'exponential'"
                  required:
                  - name
                  - nodeSelector
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-validations:
                - message: two compartments have the same name
                  rule: self.all(a, self.exists_one(b, a.name == b.name))
              drain:
                default:
                  evictEmptyDir: false
                  evictUnmanaged: false
                  retryAfter: 10m
                description: How a node is emptied before a job that needs it idle.
                properties:
                  evictEmptyDir:
                    default: false
                    description: Evict pods that would lose the data in an emptyDir volume.
                    type: boolean
                  evictUnmanaged:
                    default: false
                    description: Evict pods that no controller would start again.
                    type: boolean
                  retryAfter:
                    default: 10m
                    description: How long after a timeout the node is tried again.
                    maxLength: 256
                    type: string
                    x-kubernetes-validations:
                    - message: "this is not a duration; write one with a unit: 30s, 10m, 1h 30m"
                      rule: >-
                        self.matches(r'^\+?((0+\s*(y|yrs?|years?)(,\s)?\s*)?(0+\s*(mos?|months?)(,\s)?\s*)?(\d+\s*(w|wks?|weeks?)(,\s)?\s*)?(\d+\s*(d|days?)(,\s)?\s*)?(\d+:\d+:\d+([.,]\d{1,9})?\s*|(\d+([.,]\d{1,9})?\s*(h|hrs?|hours?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*(m|mins?|minutes?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*(s|secs?|seconds?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*(ms|msecs?|millis?|milliseconds?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*([uµ]s|[uµ]secs?|micros?|microseconds?)(,\s)?\s*)?(\d+\s*(ns|nsecs?|nanos?|nanoseconds?)(,\s)?\s*)?)|(?i:P(0+Y)?(0+M)?(\d+W)?(\d+D)?(T(\d+([.,]\d{1,9})?H)?(\d+([.,]\d{1,9})?M)?(\d+([.,]\d{1,9})?S)?)?))$') && !self.matches(r',\s*$|[Tt]$|\d[.,]\d+\D+\d')
                    - message: this duration must be above zero
                      rule: self.matches('[1-9]')
                    - message: this duration is longer than the limit of 366d
                      rule: >-
                        double('0' + self.find(r'(?i)[\d.,]+\s*w').find(r'^\d+')) * 604800.0 +
                        double('0' + self.find(r'(?i)[\d.,]+\s*d').find(r'^\d+')) * 86400.0 + double('0' +
                        self.find(r'(?i)[\d.,]+\s*h').find(r'^\d+')) * 3600.0 + double('0' +
                        self.find(r'(?i)[\d.,]+\s*m($|[^a-z]|in)').find(r'^\d+')) * 60.0 + double('0' +
                        self.find(r'(?i)[\d.,]+\s*s').find(r'^\d+')) * 1.0 <= 31622400.0
                  skip:
                    description: Pods to leave on the node. They are neither evicted nor waited for.
                    nullable: true
                    properties:
                      matchExpressions:
                        items:
                          properties:
                            key:
                              type: string
                            operator:
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: In and NotIn need values, and the other operators take none
                            rule: >-
                              (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                              0)
                        maxItems: 100
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: >-
                        skip is empty, so it would leave every pod on the node; give it a label, or
                        remove it
                      rule: >-
                        has(self.matchLabels) && size(self.matchLabels) > 0 ||
                        has(self.matchExpressions) && size(self.matchExpressions) > 0
                  skipWaitForDelete:
                    description: |-
                      Go on without a pod that is still terminating this long after its grace period. The default
                      is never for a Rollout, and 5m for a repair or a requested reboot.
                    maxLength: 256
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: "this is not a duration; write one with a unit: 30s, 10m, 1h 30m"
                      rule: >-
                        self.matches(r'^\+?((0+\s*(y|yrs?|years?)(,\s)?\s*)?(0+\s*(mos?|months?)(,\s)?\s*)?(\d+\s*(w|wks?|weeks?)(,\s)?\s*)?(\d+\s*(d|days?)(,\s)?\s*)?(\d+:\d+:\d+([.,]\d{1,9})?\s*|(\d+([.,]\d{1,9})?\s*(h|hrs?|hours?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*(m|mins?|minutes?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*(s|secs?|seconds?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*(ms|msecs?|millis?|milliseconds?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*([uµ]s|[uµ]secs?|micros?|microseconds?)(,\s)?\s*)?(\d+\s*(ns|nsecs?|nanos?|nanoseconds?)(,\s)?\s*)?)|(?i:P(0+Y)?(0+M)?(\d+W)?(\d+D)?(T(\d+([.,]\d{1,9})?H)?(\d+([.,]\d{1,9})?M)?(\d+([.,]\d{1,9})?S)?)?))$') && !self.matches(r',\s*$|[Tt]$|\d[.,]\d+\D+\d')
                    - message: this duration must be above zero
                      rule: self.matches('[1-9]')
                    - message: this duration is longer than the limit of 366d
                      rule: >-
                        double('0' + self.find(r'(?i)[\d.,]+\s*w').find(r'^\d+')) * 604800.0 +
                        double('0' + self.find(r'(?i)[\d.,]+\s*d').find(r'^\d+')) * 86400.0 + double('0' +
                        self.find(r'(?i)[\d.,]+\s*h').find(r'^\d+')) * 3600.0 + double('0' +
                        self.find(r'(?i)[\d.,]+\s*m($|[^a-z]|in)').find(r'^\d+')) * 60.0 + double('0' +
                        self.find(r'(?i)[\d.,]+\s*s').find(r'^\d+')) * 1.0 <= 31622400.0
                  timeout:
                    description: >-
                      After this long the node is returned to service, and tried later. The default
                      is to keep waiting.
                    maxLength: 256
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: "this is not a duration; write one with a unit: 30s, 10m, 1h 30m"
                      rule: >-
                        self.matches(r'^\+?((0+\s*(y|yrs?|years?)(,\s)?\s*)?(0+\s*(mos?|months?)(,\s)?\s*)?(\d+\s*(w|wks?|weeks?)(,\s)?\s*)?(\d+\s*(d|days?)(,\s)?\s*)?(\d+:\d+:\d+([.,]\d{1,9})?\s*|(\d+([.,]\d{1,9})?\s*(h|hrs?|hours?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*(m|mins?|minutes?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*(s|secs?|seconds?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*(ms|msecs?|millis?|milliseconds?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*([uµ]s|[uµ]secs?|micros?|microseconds?)(,\s)?\s*)?(\d+\s*(ns|nsecs?|nanos?|nanoseconds?)(,\s)?\s*)?)|(?i:P(0+Y)?(0+M)?(\d+W)?(\d+D)?(T(\d+([.,]\d{1,9})?H)?(\d+([.,]\d{1,9})?M)?(\d+([.,]\d{1,9})?S)?)?))$') && !self.matches(r',\s*$|[Tt]$|\d[.,]\d+\D+\d')
                    - message: this duration must be above zero
                      rule: self.matches('[1-9]')
                    - message: this duration is longer than the limit of 366d
                      rule: >-
                        double('0' + self.find(r'(?i)[\d.,]+\s*w').find(r'^\d+')) * 604800.0 +
                        double('0' + self.find(r'(?i)[\d.,]+\s*d').find(r'^\d+')) * 86400.0 + double('0' +
                        self.find(r'(?i)[\d.,]+\s*h').find(r'^\d+')) * 3600.0 + double('0' +
                        self.find(r'(?i)[\d.,]+\s*m($|[^a-z]|in)').find(r'^\d+')) * 60.0 + double('0' +
                        self.find(r'(?i)[\d.,]+\s*s').find(r'^\d+')) * 1.0 <= 31622400.0
                  waitFor:
                    description: Pods to wait for rather than evict. Nothing is evicted until they have ended.
                    nullable: true
                    properties:
                      matchExpressions:
                        items:
                          properties:
                            key:
                              type: string
                            operator:
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: In and NotIn need values, and the other operators take none
                            rule: >-
                              (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                              0)
                        maxItems: 100
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                type: object
              failureLimit:
                default: 0
                description: How many failed or lost nodes may be set aside before the rollout halts.
                format: uint32
                maximum: 4294967295.0
                minimum: 0.0
                type: integer
              forgetDeletedNodes:
                description: >-
                  A Node that is deleted in the middle of its job gives up its slot, and does not
                  count as lost.
                type: boolean
              includeQuarantined:
                description: Also run on quarantined nodes, which stay out of service afterwards.
                type: boolean
              newNodes:
                description: >-
                  With `immediately`, a node that still has the start-up taint waits for no
                  window, batch or canary.
                enum:
                - inTurn
                - immediately
                type: string
              nodeSelector:
                default: {}
                description: The nodes to run on. An empty selector selects every node.
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values, and the other operators take none
                        rule: >-
                          (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                          0)
                    maxItems: 100
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    type: object
                type: object
              packages:
                items:
                  properties:
                    attempts:
                      description: How many times a failing stage is tried. The default is 3.
                      format: uint32
                      maximum: 4294967295.0
                      minimum: 1.0
                      nullable: true
                      type: integer
                    config:
                      additionalProperties:
                        type: string
                      maxProperties: 5000
                      type: object
                      x-kubernetes-validations:
                      - message: a file's name has up to 253 bytes, with no / or ..
                        rule: self.all(key, key.matches(r'^[^/\p{Cc}]{1,253}$') && !key.matches(r'^\.$|\.\.'))
                    configInterrupts:
                      additionalProperties:
                        properties:
                          services:
                            items:
                              maxLength: 253
                              pattern: ^[A-Za-z0-9_.:@\\][A-Za-z0-9_.:@\\*?\[\]-]*$
                              type: string
                            type: array
                          type:
                            enum:
                            - reboot
                            - service
                            - none
                            type: string
                        required:
                        - type
                        type: object
                        x-kubernetes-validations:
                        - message: a service interrupt needs services, and no other takes any
                          rule: (self.type == 'service') == (has(self.services) && size(self.services) > 0)
                      description: The interrupt for a change to each config key. `*` in a key stands for any text.
                      maxProperties: 100
                      type: object
                    dependsOn:
                      items:
                        maxLength: 253
                        pattern: ^[A-Za-z0-9_](\.?[A-Za-z0-9_-])*\.?$
                        type: string
                      maxItems: 100
                      type: array
                    drain:
                      default: false
                      type: boolean
                    env:
                      additionalProperties:
                        maxLength: 130048
                        pattern: ^[^\x00]*$
                        type: string
                      maxProperties: 5000
                      type: object
                      x-kubernetes-validations:
                      - message: >-
                          a variable's name has letters, digits and _, with no digit or NODEKEEPER_ in
                          front
                        rule: >-
                          self.all(key, key.matches('^[A-Za-z_][A-Za-z0-9_]{0,252}$') &&
                          !key.startsWith('NODEKEEPER_'))
                    ifKilled:
                      default: rerun
                      enum:
                      - rerun
                      - hold
                      type: string
                    interrupt:
                      nullable: true
                      properties:
                        services:
                          items:
                            maxLength: 253
                            pattern: ^[A-Za-z0-9_.:@\\][A-Za-z0-9_.:@\\*?\[\]-]*$
                            type: string
                          type: array
                        type:
                          enum:
                          - reboot
                          - service
                          - none
                          type: string
                      required:
                      - type
                      type: object
                      x-kubernetes-validations:
                      - message: a service interrupt needs services, and no other takes any
                        rule: (self.type == 'service') == (has(self.services) && size(self.services) > 0)
                    name:
                      maxLength: 253
                      pattern: ^[A-Za-z0-9_](\.?[A-Za-z0-9_-])*\.?$
                      type: string
                    needed:
                      description: >-
                        A script that changes nothing. It exits 0 if there is work to do, and 1 if
                        there is none.
                      minLength: 1
                      nullable: true
                      pattern: ^\s*[^\s\x00][^\x00]*$
                      type: string
                    onTimeout:
                      description: What becomes of a stage's script at its timeout. The default is kill.
                      enum:
                      - kill
                      - wait
                      - null
                      nullable: true
                      type: string
                    secretEnv:
                      additionalProperties:
                        description: Either a Secret or a file.
                        maxProperties: 1
                        minProperties: 1
                        properties:
                          file:
                            description: The absolute path of a file on the node.
                            nullable: true
                            pattern: ^/
                            type: string
                          secret:
                            description: A key of a Secret in the chart's namespace.
                            nullable: true
                            properties:
                              key:
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                              name:
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                        type: object
                      description: >-
                        Variables that the node reads from a Secret or a file when a step starts. No
                        change runs a stage.
                      type: object
                    source:
                      description: A folder or an image that holds the stages, in place of `stages`.
                      nullable: true
                      properties:
                        image:
                          description: An OCI image. With neither a tag nor a digest, the package's version is the tag.
                          nullable: true
                          pattern: ^[^\s/]+(/[^\s/]+)*$
                          type: string
                        path:
                          description: A folder on the node.
                          nullable: true
                          pattern: ^/
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: give path or image, not both
                        rule: has(self.path) != has(self.image)
                    stages:
                      default: {}
                      properties:
                        apply:
                          nullable: true
                          properties:
                            check:
                              minLength: 1
                              nullable: true
                              pattern: ^\s*[^\s\x00][^\x00]*$
                              type: string
                            run:
                              minLength: 1
                              nullable: true
                              pattern: ^\s*[^\s\x00][^\x00]*$
                              type: string
                          type: object
                          x-kubernetes-validations:
                          - message: a stage needs run, check or both
                            rule: has(self.run) || has(self.check)
                        config:
                          nullable: true
                          properties:
                            check:
                              minLength: 1
                              nullable: true
                              pattern: ^\s*[^\s\x00][^\x00]*$
                              type: string
                            run:
                              minLength: 1
                              nullable: true
                              pattern: ^\s*[^\s\x00][^\x00]*$
                              type: string
                          type: object
                          x-kubernetes-validations:
                          - message: a stage needs run, check or both
                            rule: has(self.run) || has(self.check)
                        postInterrupt:
                          nullable: true
                          properties:
                            check:
                              minLength: 1
                              nullable: true
                              pattern: ^\s*[^\s\x00][^\x00]*$
                              type: string
                            run:
                              minLength: 1
                              nullable: true
                              pattern: ^\s*[^\s\x00][^\x00]*$
                              type: string
                          type: object
                          x-kubernetes-validations:
                          - message: a stage needs run, check or both
                            rule: has(self.run) || has(self.check)
                        prepare:
                          nullable: true
                          properties:
                            check:
                              minLength: 1
                              nullable: true
                              pattern: ^\s*[^\s\x00][^\x00]*$
                              type: string
                            run:
                              minLength: 1
                              nullable: true
                              pattern: ^\s*[^\s\x00][^\x00]*$
                              type: string
                          type: object
                          x-kubernetes-validations:
                          - message: a stage needs run, check or both
                            rule: has(self.run) || has(self.check)
                        uninstall:
                          nullable: true
                          properties:
                            check:
                              minLength: 1
                              nullable: true
                              pattern: ^\s*[^\s\x00][^\x00]*$
                              type: string
                            run:
                              minLength: 1
                              nullable: true
                              pattern: ^\s*[^\s\x00][^\x00]*$
                              type: string
                          type: object
                          x-kubernetes-validations:
                          - message: a stage needs run, check or both
                            rule: has(self.run) || has(self.check)
                        upgrade:
                          nullable: true
                          properties:
                            check:
                              minLength: 1
                              nullable: true
                              pattern: ^\s*[^\s\x00][^\x00]*$
                              type: string
                            run:
                              minLength: 1
                              nullable: true
                              pattern: ^\s*[^\s\x00][^\x00]*$
                              type: string
                          type: object
                          x-kubernetes-validations:
                          - message: a stage needs run, check or both
                            rule: has(self.run) || has(self.check)
                      type: object
                    timeout:
                      description: The time limit for each step. The default is 1h.
                      maxLength: 256
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: "this is not a duration; write one with a unit: 30s, 10m, 1h 30m"
                        rule: >-
                          self.matches(r'^\+?((0+\s*(y|yrs?|years?)(,\s)?\s*)?(0+\s*(mos?|months?)(,\s)?\s*)?(\d+\s*(w|wks?|weeks?)(,\s)?\s*)?(\d+\s*(d|days?)(,\s)?\s*)?(\d+:\d+:\d+([.,]\d{1,9})?\s*|(\d+([.,]\d{1,9})?\s*(h|hrs?|hours?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*(m|mins?|minutes?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*(s|secs?|seconds?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*(ms|msecs?|millis?|milliseconds?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*([uµ]s|[uµ]secs?|micros?|microseconds?)(,\s)?\s*)?(\d+\s*(ns|nsecs?|nanos?|nanoseconds?)(,\s)?\s*)?)|(?i:P(0+Y)?(0+M)?(\d+W)?(\d+D)?(T(\d+([.,]\d{1,9})?H)?(\d+([.,]\d{1,9})?M)?(\d+([.,]\d{1,9})?S)?)?))$') && !self.matches(r',\s*$|[Tt]$|\d[.,]\d+\D+\d')
                      - message: this duration must be above zero
                        rule: self.matches('[1-9]')
                      - message: this duration is longer than the limit of 366d
                        rule: >-
                          double('0' + self.find(r'(?i)[\d.,]+\s*w').find(r'^\d+')) * 604800.0 +
                          double('0' + self.find(r'(?i)[\d.,]+\s*d').find(r'^\d+')) * 86400.0 + double('0' +
                          self.find(r'(?i)[\d.,]+\s*h').find(r'^\d+')) * 3600.0 + double('0' +
                          self.find(r'(?i)[\d.,]+\s*m($|[^a-z]|in)').find(r'^\d+')) * 60.0 + double('0' +
                          self.find(r'(?i)[\d.,]+\s*s').find(r'^\d+')) * 1.0 <= 31622400.0
                    uninstall:
                      default: false
                      type: boolean
                    version:
                      maxLength: 253
                      minLength: 1
                      type: string
                      x-kubernetes-validations:
                      - message: a version is one line of text
                        rule: "!self.matches(r'\\p{Cc}')"
                  required:
                  - name
                  - version
                  type: object
                  x-kubernetes-validations:
                  - message: a package cannot depend on itself
                    rule: "!has(self.dependsOn) || !(self.name in self.dependsOn)"
                  - message: give stages or source, not both
                    rule: "!has(self.source) || !has(self.stages) || !(has(self.stages.apply) || has(self.stages.config) || has(self.stages.postInterrupt) || has(self.stages.prepare) || has(self.stages.uninstall) || has(self.stages.upgrade))"
                maxItems: 100
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
                x-kubernetes-validations:
                - message: dependsOn names a package that is not in this Rollout
                  messageExpression: "[self.filter(p, has(p.dependsOn) && !sets.contains(self.map(q, q.name), p.dependsOn))[0]].map(p, 'dependsOn names a package that is not in this Rollout: %s has %s'.format([p.name, p.dependsOn]))[0]"
                  rule: "!self.exists(p, has(p.dependsOn) && !sets.contains(self.map(q, q.name), p.dependsOn))"
                - message: dependsOn names a package that is being uninstalled
                  messageExpression: "[self.filter(p, has(p.dependsOn) && !p.uninstall && sets.intersects(self.map(q, q.uninstall, q.name), p.dependsOn))[0]].map(p, 'dependsOn names a package that is being uninstalled: %s has %s'.format([p.name, p.dependsOn]))[0]"
                  rule: "!self.exists(p, has(p.dependsOn) && !p.uninstall && sets.intersects(self.map(q, q.uninstall, q.name), p.dependsOn))"
              paused:
                default: false
                description: No node starts while this is set. Jobs that have begun go on.
                type: boolean
              priority:
                default: 0
                description: >-
                  A Rollout with a higher priority goes first, on a node and for a slot. No slot
                  is revoked.
                format: int32
                maximum: 2147483647.0
                minimum: -2147483648.0
                type: integer
              returnWithin:
                default: 30m
                description: A node that holds a slot and does not report for this long counts as lost.
                maxLength: 256
                type: string
                x-kubernetes-validations:
                - message: "this is not a duration; write one with a unit: 30s, 10m, 1h 30m"
                  rule: >-
                    self.matches(r'^\+?((0+\s*(y|yrs?|years?)(,\s)?\s*)?(0+\s*(mos?|months?)(,\s)?\s*)?(\d+\s*(w|wks?|weeks?)(,\s)?\s*)?(\d+\s*(d|days?)(,\s)?\s*)?(\d+:\d+:\d+([.,]\d{1,9})?\s*|(\d+([.,]\d{1,9})?\s*(h|hrs?|hours?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*(m|mins?|minutes?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*(s|secs?|seconds?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*(ms|msecs?|millis?|milliseconds?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*([uµ]s|[uµ]secs?|micros?|microseconds?)(,\s)?\s*)?(\d+\s*(ns|nsecs?|nanos?|nanoseconds?)(,\s)?\s*)?)|(?i:P(0+Y)?(0+M)?(\d+W)?(\d+D)?(T(\d+([.,]\d{1,9})?H)?(\d+([.,]\d{1,9})?M)?(\d+([.,]\d{1,9})?S)?)?))$') && !self.matches(r',\s*$|[Tt]$|\d[.,]\d+\D+\d')
                - message: this duration must be above zero
                  rule: self.matches('[1-9]')
                - message: this duration is longer than the limit of 366d
                  rule: >-
                    double('0' + self.find(r'(?i)[\d.,]+\s*w').find(r'^\d+')) * 604800.0 +
                    double('0' + self.find(r'(?i)[\d.,]+\s*d').find(r'^\d+')) * 86400.0 + double('0' +
                    self.find(r'(?i)[\d.,]+\s*h').find(r'^\d+')) * 3600.0 + double('0' +
                    self.find(r'(?i)[\d.,]+\s*m($|[^a-z]|in)').find(r'^\d+')) * 60.0 + double('0' +
                    self.find(r'(?i)[\d.,]+\s*s').find(r'^\d+')) * 1.0 <= 31622400.0
              selfTest:
                description: >-
                  Drain each node that changes, and have it pass its self-test before it returns
                  to service.
                type: boolean
              skipCordoned:
                description: Leave the nodes that someone else has cordoned, or drained in Slurm.
                type: boolean
              strategy:
                description: >-
                  How nodes are grouped into batches. Without a strategy, a freed slot is
                  refilled at once.
                nullable: true
                properties:
                  delta:
                    description: What a linear strategy adds to each batch. The default is 1.
                    format: uint32
                    maximum: 4294967295.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  growthFactor:
                    description: What an exponential strategy multiplies each batch by. The default is 2.
                    format: uint32
                    maximum: 4294967295.0
                    minimum: 2.0
                    nullable: true
                    type: integer
                  initialBatch:
                    default: 1
                    format: uint32
                    maximum: 4294967295.0
                    minimum: 1.0
                    type: integer
                  soak:
                    description: >-
                      The pause after each batch. Until it ends, a new hardware fault on a finished
                      node is a failure.
                    maxLength: 256
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: "this is not a duration; write one with a unit: 30s, 10m, 1h 30m"
                      rule: >-
                        self.matches(r'^\+?((0+\s*(y|yrs?|years?)(,\s)?\s*)?(0+\s*(mos?|months?)(,\s)?\s*)?(\d+\s*(w|wks?|weeks?)(,\s)?\s*)?(\d+\s*(d|days?)(,\s)?\s*)?(\d+:\d+:\d+([.,]\d{1,9})?\s*|(\d+([.,]\d{1,9})?\s*(h|hrs?|hours?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*(m|mins?|minutes?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*(s|secs?|seconds?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*(ms|msecs?|millis?|milliseconds?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*([uµ]s|[uµ]secs?|micros?|microseconds?)(,\s)?\s*)?(\d+\s*(ns|nsecs?|nanos?|nanoseconds?)(,\s)?\s*)?)|(?i:P(0+Y)?(0+M)?(\d+W)?(\d+D)?(T(\d+([.,]\d{1,9})?H)?(\d+([.,]\d{1,9})?M)?(\d+([.,]\d{1,9})?S)?)?))$') && !self.matches(r',\s*$|[Tt]$|\d[.,]\d+\D+\d')
                    - message: this duration must be above zero
                      rule: self.matches('[1-9]')
                    - message: this duration is longer than the limit of 366d
                      rule: >-
                        double('0' + self.find(r'(?i)[\d.,]+\s*w').find(r'^\d+')) * 604800.0 +
                        double('0' + self.find(r'(?i)[\d.,]+\s*d').find(r'^\d+')) * 86400.0 + double('0' +
                        self.find(r'(?i)[\d.,]+\s*h').find(r'^\d+')) * 3600.0 + double('0' +
                        self.find(r'(?i)[\d.,]+\s*m($|[^a-z]|in)').find(r'^\d+')) * 60.0 + double('0' +
                        self.find(r'(?i)[\d.,]+\s*s').find(r'^\d+')) * 1.0 <= 31622400.0
                  type:
                    enum:
                    - fixed
                    - linear
                    - exponential
                    type: string
                required:
                - type
                type: object
                x-kubernetes-validations:
                - message: only a linear strategy takes delta
                  rule: "!has(self.delta) || self.type == 'linear'"
                - message: only an exponential strategy takes growthFactor
                  rule: "!has(self.growthFactor) || self.type == 'exponential'"
              tolerations:
                default: []
                items:
                  description: A toleration, with the same fields as a pod's.
                  properties:
                    effect:
                      default: ""
                      enum:
                      - ""
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      type: string
                    key:
                      type: string
                    operator:
                      default: Equal
                      enum:
                      - Equal
                      - Exists
                      - Gt
                      - Lt
                      type: string
                    tolerationSeconds:
                      format: int64
                      nullable: true
                      type: integer
                    value:
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - message: a toleration with no key needs the operator Exists
                    rule: has(self.key) && size(self.key) > 0 || self.operator == 'Exists'
                  - message: the operator Exists takes no value
                    rule: self.operator != 'Exists' || !has(self.value) || size(self.value) == 0
                  - message: Gt and Lt need a plain whole number
                    rule: "!(self.operator in ['Gt', 'Lt']) || has(self.value) && type(int(self.value)) == int"
                  - message: tolerationSeconds needs the effect NoExecute
                    rule: "!has(self.tolerationSeconds) || self.effect == 'NoExecute'"
                maxItems: 100
                type: array
              verify:
                default: hardware
                enum:
                - hardware
                - checks
                type: string
            required:
            - packages
            type: object
          status:
            nullable: true
            properties:
              accounting:
                description: What the next controller needs to go on counting.
                nullable: true
                properties:
                  completed:
                    description: The digest of the packages with which the run was complete and had soaked.
                    nullable: true
                    type: string
                  gpuSeconds:
                    default: 0
                    description: The cost of the run's slots that have ended.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  ledgerSeconds:
                    default: 0
                    description: The Rollout's sum in the ledger, when it was last added to that.
                    format: uint64
                    minimum: 0.0
                    type: integer
                type: object
              batches:
                description: The current batch of each compartment that has a strategy.
                items:
                  properties:
                    compartment:
                      type: string
                    nodes:
                      default: 0
                      description: How many nodes have been granted a slot in this batch so far.
                      format: uint
                      minimum: 0.0
                      type: integer
                    number:
                      default: 0
                      format: uint32
                      minimum: 0.0
                      type: integer
                    soakEnds:
                      format: date-time
                      nullable: true
                      type: string
                  type: object
                type: array
              conditions:
                default: []
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - observedGeneration
                  - reason
                  - status
                  - type
                  type: object
                type: array
              counts:
                default:
                  blocked: 0
                  done: 0
                  failed: 0
                  ignored: 0
                  inProgress: 0
                  lost: 0
                  selected: 0
                  waiting: 0
                description: "`selected` is the sum of the other counts."
                properties:
                  blocked:
                    default: 0
                    format: uint32
                    minimum: 0.0
                    type: integer
                  done:
                    default: 0
                    format: uint32
                    minimum: 0.0
                    type: integer
                  failed:
                    default: 0
                    format: uint32
                    minimum: 0.0
                    type: integer
                  ignored:
                    default: 0
                    format: uint32
                    minimum: 0.0
                    type: integer
                  inProgress:
                    default: 0
                    format: uint32
                    minimum: 0.0
                    type: integer
                  lost:
                    default: 0
                    format: uint32
                    minimum: 0.0
                    type: integer
                  selected:
                    default: 0
                    format: uint32
                    minimum: 0.0
                    type: integer
                  waiting:
                    default: 0
                    format: uint32
                    minimum: 0.0
                    type: integer
                type: object
              finishedAt:
                description: When the run's last node was done. Absent while the Rollout is not complete.
                format: date-time
                nullable: true
                type: string
              gpuHours:
                description: The GPUs of each node that the run has drained, times the hours that it was out.
                format: double
                nullable: true
                type: number
              observedGeneration:
                default: 0
                format: int64
                type: integer
              phase:
                default: waiting
                enum:
                - complete
                - paused
                - halted
                - in_progress
                - blocked
                - waiting
                type: string
              previousRun:
                description: The run before the latest.
                nullable: true
                properties:
                  finishedAt:
                    description: Absent if the edit came while a node that had joined later was catching up.
                    format: date-time
                    nullable: true
                    type: string
                  gpuHours:
                    format: double
                    type: number
                  startedAt:
                    format: date-time
                    type: string
                required:
                - gpuHours
                - startedAt
                type: object
              startedAt:
                description: >-
                  When the latest run began. A run lasts until one set of packages is complete
                  and has soaked.
                format: date-time
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: Rollout
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: budgets.nodekeeper.dev
spec:
  group: nodekeeper.dev
  names:
    categories:
    - nodekeeper
    kind: Budget
    plural: budgets
    shortNames:
    - nkbudget
    - nkbudgets
    singular: budget
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.selected
      name: Nodes
      type: integer
    - jsonPath: .status.slots
      name: Slots
      type: integer
    - jsonPath: .status.maxSlots
      name: Max slots
      type: integer
    - jsonPath: .status.unavailable
      name: Unavailable
      type: integer
    - jsonPath: .status.maxUnavailable
      name: Max unavailable
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: State
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: How many nodes may be in maintenance, where and when, whichever Rollout asks.
        properties:
          spec:
            properties:
              domains:
                default: []
                items:
                  description: >-
                    Each value of the label is a domain. The nodes without the label make one more
                    domain.
                  properties:
                    label:
                      maxLength: 317
                      minLength: 1
                      type: string
                    maxDomains:
                      description: The most domains that may have a slot holder at once.
                      format: uint32
                      maximum: 4294967295.0
                      minimum: 1.0
                      nullable: true
                      type: integer
                    maxSlots:
                      description: The most nodes that may hold a slot at once, in each domain.
                      format: uint32
                      maximum: 4294967295.0
                      minimum: 1.0
                      nullable: true
                      type: integer
                  required:
                  - label
                  type: object
                  x-kubernetes-validations:
                  - message: a domain needs maxSlots, maxDomains or both
                    rule: has(self.maxSlots) || has(self.maxDomains)
                maxItems: 16
                type: array
              drain:
                description: How the selected nodes are drained for a repair or a requested reboot.
                nullable: true
                properties:
                  evictEmptyDir:
                    default: false
                    description: Evict pods that would lose the data in an emptyDir volume.
                    type: boolean
                  evictUnmanaged:
                    default: false
                    description: Evict pods that no controller would start again.
                    type: boolean
                  retryAfter:
                    default: 10m
                    description: How long after a timeout the node is tried again.
                    maxLength: 256
                    type: string
                    x-kubernetes-validations:
                    - message: "this is not a duration; write one with a unit: 30s, 10m, 1h 30m"
                      rule: >-
                        self.matches(r'^\+?((0+\s*(y|yrs?|years?)(,\s)?\s*)?(0+\s*(mos?|months?)(,\s)?\s*)?(\d+\s*(w|wks?|weeks?)(,\s)?\s*)?(\d+\s*(d|days?)(,\s)?\s*)?(\d+:\d+:\d+([.,]\d{1,9})?\s*|(\d+([.,]\d{1,9})?\s*(h|hrs?|hours?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*(m|mins?|minutes?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*(s|secs?|seconds?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*(ms|msecs?|millis?|milliseconds?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*([uµ]s|[uµ]secs?|micros?|microseconds?)(,\s)?\s*)?(\d+\s*(ns|nsecs?|nanos?|nanoseconds?)(,\s)?\s*)?)|(?i:P(0+Y)?(0+M)?(\d+W)?(\d+D)?(T(\d+([.,]\d{1,9})?H)?(\d+([.,]\d{1,9})?M)?(\d+([.,]\d{1,9})?S)?)?))$') && !self.matches(r',\s*$|[Tt]$|\d[.,]\d+\D+\d')
                    - message: this duration must be above zero
                      rule: self.matches('[1-9]')
                    - message: this duration is longer than the limit of 366d
                      rule: >-
                        double('0' + self.find(r'(?i)[\d.,]+\s*w').find(r'^\d+')) * 604800.0 +
                        double('0' + self.find(r'(?i)[\d.,]+\s*d').find(r'^\d+')) * 86400.0 + double('0' +
                        self.find(r'(?i)[\d.,]+\s*h').find(r'^\d+')) * 3600.0 + double('0' +
                        self.find(r'(?i)[\d.,]+\s*m($|[^a-z]|in)').find(r'^\d+')) * 60.0 + double('0' +
                        self.find(r'(?i)[\d.,]+\s*s').find(r'^\d+')) * 1.0 <= 31622400.0
                  skip:
                    description: Pods to leave on the node. They are neither evicted nor waited for.
                    nullable: true
                    properties:
                      matchExpressions:
                        items:
                          properties:
                            key:
                              type: string
                            operator:
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: In and NotIn need values, and the other operators take none
                            rule: >-
                              (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                              0)
                        maxItems: 100
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: >-
                        skip is empty, so it would leave every pod on the node; give it a label, or
                        remove it
                      rule: >-
                        has(self.matchLabels) && size(self.matchLabels) > 0 ||
                        has(self.matchExpressions) && size(self.matchExpressions) > 0
                  skipWaitForDelete:
                    description: |-
                      Go on without a pod that is still terminating this long after its grace period. The default
                      is never for a Rollout, and 5m for a repair or a requested reboot.
                    maxLength: 256
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: "this is not a duration; write one with a unit: 30s, 10m, 1h 30m"
                      rule: >-
                        self.matches(r'^\+?((0+\s*(y|yrs?|years?)(,\s)?\s*)?(0+\s*(mos?|months?)(,\s)?\s*)?(\d+\s*(w|wks?|weeks?)(,\s)?\s*)?(\d+\s*(d|days?)(,\s)?\s*)?(\d+:\d+:\d+([.,]\d{1,9})?\s*|(\d+([.,]\d{1,9})?\s*(h|hrs?|hours?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*(m|mins?|minutes?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*(s|secs?|seconds?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*(ms|msecs?|millis?|milliseconds?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*([uµ]s|[uµ]secs?|micros?|microseconds?)(,\s)?\s*)?(\d+\s*(ns|nsecs?|nanos?|nanoseconds?)(,\s)?\s*)?)|(?i:P(0+Y)?(0+M)?(\d+W)?(\d+D)?(T(\d+([.,]\d{1,9})?H)?(\d+([.,]\d{1,9})?M)?(\d+([.,]\d{1,9})?S)?)?))$') && !self.matches(r',\s*$|[Tt]$|\d[.,]\d+\D+\d')
                    - message: this duration must be above zero
                      rule: self.matches('[1-9]')
                    - message: this duration is longer than the limit of 366d
                      rule: >-
                        double('0' + self.find(r'(?i)[\d.,]+\s*w').find(r'^\d+')) * 604800.0 +
                        double('0' + self.find(r'(?i)[\d.,]+\s*d').find(r'^\d+')) * 86400.0 + double('0' +
                        self.find(r'(?i)[\d.,]+\s*h').find(r'^\d+')) * 3600.0 + double('0' +
                        self.find(r'(?i)[\d.,]+\s*m($|[^a-z]|in)').find(r'^\d+')) * 60.0 + double('0' +
                        self.find(r'(?i)[\d.,]+\s*s').find(r'^\d+')) * 1.0 <= 31622400.0
                  timeout:
                    description: >-
                      After this long the node is returned to service, and tried later. The default
                      is to keep waiting.
                    maxLength: 256
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: "this is not a duration; write one with a unit: 30s, 10m, 1h 30m"
                      rule: >-
                        self.matches(r'^\+?((0+\s*(y|yrs?|years?)(,\s)?\s*)?(0+\s*(mos?|months?)(,\s)?\s*)?(\d+\s*(w|wks?|weeks?)(,\s)?\s*)?(\d+\s*(d|days?)(,\s)?\s*)?(\d+:\d+:\d+([.,]\d{1,9})?\s*|(\d+([.,]\d{1,9})?\s*(h|hrs?|hours?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*(m|mins?|minutes?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*(s|secs?|seconds?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*(ms|msecs?|millis?|milliseconds?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*([uµ]s|[uµ]secs?|micros?|microseconds?)(,\s)?\s*)?(\d+\s*(ns|nsecs?|nanos?|nanoseconds?)(,\s)?\s*)?)|(?i:P(0+Y)?(0+M)?(\d+W)?(\d+D)?(T(\d+([.,]\d{1,9})?H)?(\d+([.,]\d{1,9})?M)?(\d+([.,]\d{1,9})?S)?)?))$') && !self.matches(r',\s*$|[Tt]$|\d[.,]\d+\D+\d')
                    - message: this duration must be above zero
                      rule: self.matches('[1-9]')
                    - message: this duration is longer than the limit of 366d
                      rule: >-
                        double('0' + self.find(r'(?i)[\d.,]+\s*w').find(r'^\d+')) * 604800.0 +
                        double('0' + self.find(r'(?i)[\d.,]+\s*d').find(r'^\d+')) * 86400.0 + double('0' +
                        self.find(r'(?i)[\d.,]+\s*h').find(r'^\d+')) * 3600.0 + double('0' +
                        self.find(r'(?i)[\d.,]+\s*m($|[^a-z]|in)').find(r'^\d+')) * 60.0 + double('0' +
                        self.find(r'(?i)[\d.,]+\s*s').find(r'^\d+')) * 1.0 <= 31622400.0
                  waitFor:
                    description: Pods to wait for rather than evict. Nothing is evicted until they have ended.
                    nullable: true
                    properties:
                      matchExpressions:
                        items:
                          properties:
                            key:
                              type: string
                            operator:
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: In and NotIn need values, and the other operators take none
                            rule: >-
                              (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                              0)
                        maxItems: 100
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                type: object
              maxSlots:
                description: A number of the selected nodes. The default is one.
                nullable: true
                properties:
                  count:
                    format: uint32
                    maximum: 4294967295.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  percent:
                    description: A percentage of the selected nodes, rounded down, and at least one node.
                    format: uint32
                    maximum: 100.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                type: object
                x-kubernetes-validations:
                - message: give count or percent, not both
                  rule: "!(has(self.count) && has(self.percent))"
              maxUnavailable:
                description: Counts slot holders, and nodes that are down or cordoned for any other reason.
                nullable: true
                properties:
                  count:
                    format: uint32
                    maximum: 4294967295.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  percent:
                    description: A percentage of the selected nodes, rounded down, and at least one node.
                    format: uint32
                    maximum: 100.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                type: object
                x-kubernetes-validations:
                - message: give count or percent, not both
                  rule: "!(has(self.count) && has(self.percent))"
              nodeSelector:
                default: {}
                description: An empty selector selects every node.
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values, and the other operators take none
                        rule: >-
                          (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                          0)
                    maxItems: 100
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    type: object
                type: object
              repairs:
                description: Whether a repair waits for a window.
                enum:
                - inWindows
                - anytime
                type: string
              windows:
                default: []
                description: >-
                  A job may begin only inside one of these. With no windows, it may begin at any
                  time.
                items:
                  properties:
                    days:
                      default: []
                      description: The days on which the window opens, such as Sat. The default is every day.
                      items:
                        pattern: >-
                          (?i)^(mon(d|da|day)?|tue(s|sd|sda|sday)?|wed(n|ne|nes|nesd|nesda|nesday)?|thu(r|rs|rsd|rsda|rsday)?|fri(d|da|day)?|sat(u|ur|urd|urda|urday)?|sun(d|da|day)?)$
                        type: string
                      type: array
                    duration:
                      description: >-
                        Elapsed time, so a change of the clocks makes the window neither longer nor
                        shorter.
                      maxLength: 64
                      type: string
                      x-kubernetes-validations:
                      - message: "this is not a duration; write one with a unit: 30s, 10m, 1h 30m"
                        rule: >-
                          self.matches(r'^\+?((0+\s*(y|yrs?|years?)(,\s)?\s*)?(0+\s*(mos?|months?)(,\s)?\s*)?(\d+\s*(w|wks?|weeks?)(,\s)?\s*)?(\d+\s*(d|days?)(,\s)?\s*)?(\d+:\d+:\d+([.,]\d{1,9})?\s*|(\d+([.,]\d{1,9})?\s*(h|hrs?|hours?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*(m|mins?|minutes?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*(s|secs?|seconds?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*(ms|msecs?|millis?|milliseconds?)(,\s)?\s*)?(\d+([.,]\d{1,9})?\s*([uµ]s|[uµ]secs?|micros?|microseconds?)(,\s)?\s*)?(\d+\s*(ns|nsecs?|nanos?|nanoseconds?)(,\s)?\s*)?)|(?i:P(0+Y)?(0+M)?(\d+W)?(\d+D)?(T(\d+([.,]\d{1,9})?H)?(\d+([.,]\d{1,9})?M)?(\d+([.,]\d{1,9})?S)?)?))$') && !self.matches(r',\s*$|[Tt]$|\d[.,]\d+\D+\d')
                      - message: this duration must be above zero
                        rule: self.matches('[1-9]')
                      - message: this duration is longer than the limit of 7d
                        rule: >-
                          double('0' + self.find(r'(?i)[\d.,]+\s*w').find(r'^\d+')) * 604800.0 +
                          double('0' + self.find(r'(?i)[\d.,]+\s*d').find(r'^\d+')) * 86400.0 + double('0' +
                          self.find(r'(?i)[\d.,]+\s*h').find(r'^\d+')) * 3600.0 + double('0' +
                          self.find(r'(?i)[\d.,]+\s*m($|[^a-z]|in)').find(r'^\d+')) * 60.0 + double('0' +
                          self.find(r'(?i)[\d.,]+\s*s').find(r'^\d+')) * 1.0 <= 604800.0
                    start:
                      description: When the window opens, on the local clock, such as 22:00.
                      pattern: ^([01]?[0-9]|2[0-3]):[0-5][0-9]$
                      type: string
                    timeZone:
                      description: An IANA name. The default is UTC.
                      maxLength: 64
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: this is not a time zone, such as America/Chicago
                        rule: >-
                          self.lowerAscii() in ['africa/abidjan', 'africa/accra', 'africa/addis_ababa',
                          'africa/algiers', 'africa/asmara', 'africa/asmera', 'africa/bamako',
                          'africa/bangui', 'africa/banjul', 'africa/bissau', 'africa/blantyre', 'africa/brazzaville',
                          'africa/bujumbura', 'africa/cairo', 'africa/casablanca', 'africa/ceuta',
                          'africa/conakry', 'africa/dakar', 'africa/dar_es_salaam', 'africa/djibouti',
                          'africa/douala', 'africa/el_aaiun', 'africa/freetown', 'africa/gaborone', 'africa/harare',
                          'africa/johannesburg', 'africa/juba', 'africa/kampala', 'africa/khartoum',
                          'africa/kigali', 'africa/kinshasa', 'africa/lagos', 'africa/libreville', 'africa/lome',
                          'africa/luanda', 'africa/lubumbashi', 'africa/lusaka', 'africa/malabo',
                          'africa/maputo', 'africa/maseru', 'africa/mbabane', 'africa/mogadishu', 'africa/monrovia',
                          'africa/nairobi', 'africa/ndjamena', 'africa/niamey', 'africa/nouakchott',
                          'africa/ouagadougou', 'africa/porto-novo', 'africa/sao_tome', 'africa/timbuktu',
                          'africa/tripoli', 'africa/tunis', 'africa/windhoek', 'america/adak', 'america/anchorage',
                          'america/anguilla', 'america/antigua', 'america/araguaina',
                          'america/argentina/buenos_aires', 'america/argentina/catamarca', 'america/argentina/comodrivadavia',
                          'america/argentina/cordoba', 'america/argentina/jujuy',
                          'america/argentina/la_rioja', 'america/argentina/mendoza', 'america/argentina/rio_gallegos',
                          'america/argentina/salta', 'america/argentina/san_juan', 'america/argentina/san_luis',
                          'america/argentina/tucuman', 'america/argentina/ushuaia', 'america/aruba',
                          'america/asuncion', 'america/atikokan', 'america/atka', 'america/bahia',
                          'america/bahia_banderas', 'america/barbados', 'america/belem', 'america/belize',
                          'america/blanc-sablon', 'america/boa_vista', 'america/bogota', 'america/boise',
                          'america/buenos_aires', 'america/cambridge_bay', 'america/campo_grande', 'america/cancun',
                          'america/caracas', 'america/catamarca', 'america/cayenne', 'america/cayman',
                          'america/chicago', 'america/chihuahua', 'america/ciudad_juarez', 'america/coral_harbour',
                          'america/cordoba', 'america/costa_rica', 'america/coyhaique', 'america/creston',
                          'america/cuiaba', 'america/curacao', 'america/danmarkshavn', 'america/dawson',
                          'america/dawson_creek', 'america/denver', 'america/detroit', 'america/dominica',
                          'america/edmonton', 'america/eirunepe', 'america/el_salvador', 'america/ensenada',
                          'america/fort_nelson', 'america/fort_wayne', 'america/fortaleza', 'america/glace_bay',
                          'america/godthab', 'america/goose_bay', 'america/grand_turk', 'america/grenada',
                          'america/guadeloupe', 'america/guatemala', 'america/guayaquil', 'america/guyana',
                          'america/halifax', 'america/havana', 'america/hermosillo',
                          'america/indiana/indianapolis', 'america/indiana/knox', 'america/indiana/marengo',
                          'america/indiana/petersburg', 'america/indiana/tell_city', 'america/indiana/vevay',
                          'america/indiana/vincennes', 'america/indiana/winamac', 'america/indianapolis', 'america/inuvik',
                          'america/iqaluit', 'america/jamaica', 'america/jujuy', 'america/juneau',
                          'america/kentucky/louisville', 'america/kentucky/monticello', 'america/knox_in',
                          'america/kralendijk', 'america/la_paz', 'america/lima', 'america/los_angeles',
                          'america/louisville', 'america/lower_princes', 'america/maceio', 'america/managua',
                          'america/manaus', 'america/marigot', 'america/martinique', 'america/matamoros',
                          'america/mazatlan', 'america/mendoza', 'america/menominee', 'america/merida',
                          'america/metlakatla', 'america/mexico_city', 'america/miquelon', 'america/moncton',
                          'america/monterrey', 'america/montevideo', 'america/montreal', 'america/montserrat',
                          'america/nassau', 'america/new_york', 'america/nipigon', 'america/nome',
                          'america/noronha', 'america/north_dakota/beulah', 'america/north_dakota/center',
                          'america/north_dakota/new_salem', 'america/nuuk', 'america/ojinaga', 'america/panama',
                          'america/pangnirtung', 'america/paramaribo', 'america/phoenix',
                          'america/port-au-prince', 'america/port_of_spain', 'america/porto_acre', 'america/porto_velho',
                          'america/puerto_rico', 'america/punta_arenas', 'america/rainy_river',
                          'america/rankin_inlet', 'america/recife', 'america/regina', 'america/resolute',
                          'america/rio_branco', 'america/rosario', 'america/santa_isabel', 'america/santarem',
                          'america/santiago', 'america/santo_domingo', 'america/sao_paulo', 'america/scoresbysund',
                          'america/shiprock', 'america/sitka', 'america/st_barthelemy', 'america/st_johns',
                          'america/st_kitts', 'america/st_lucia', 'america/st_thomas', 'america/st_vincent',
                          'america/swift_current', 'america/tegucigalpa', 'america/thule',
                          'america/thunder_bay', 'america/tijuana', 'america/toronto', 'america/tortola', 'america/vancouver',
                          'america/virgin', 'america/whitehorse', 'america/winnipeg', 'america/yakutat',
                          'america/yellowknife', 'antarctica/casey', 'antarctica/davis',
                          'antarctica/dumontdurville', 'antarctica/macquarie', 'antarctica/mawson', 'antarctica/mcmurdo',
                          'antarctica/palmer', 'antarctica/rothera', 'antarctica/south_pole',
                          'antarctica/syowa', 'antarctica/troll', 'antarctica/vostok', 'arctic/longyearbyen', 'asia/aden',
                          'asia/almaty', 'asia/amman', 'asia/anadyr', 'asia/aqtau', 'asia/aqtobe',
                          'asia/ashgabat', 'asia/ashkhabad', 'asia/atyrau', 'asia/baghdad', 'asia/bahrain',
                          'asia/baku', 'asia/bangkok', 'asia/barnaul', 'asia/beirut', 'asia/bishkek', 'asia/brunei',
                          'asia/calcutta', 'asia/chita', 'asia/choibalsan', 'asia/chongqing',
                          'asia/chungking', 'asia/colombo', 'asia/dacca', 'asia/damascus', 'asia/dhaka', 'asia/dili',
                          'asia/dubai', 'asia/dushanbe', 'asia/famagusta', 'asia/gaza', 'asia/harbin',
                          'asia/hebron', 'asia/ho_chi_minh', 'asia/hong_kong', 'asia/hovd', 'asia/irkutsk',
                          'asia/istanbul', 'asia/jakarta', 'asia/jayapura', 'asia/jerusalem', 'asia/kabul',
                          'asia/kamchatka', 'asia/karachi', 'asia/kashgar', 'asia/kathmandu', 'asia/katmandu',
                          'asia/khandyga', 'asia/kolkata', 'asia/krasnoyarsk', 'asia/kuala_lumpur',
                          'asia/kuching', 'asia/kuwait', 'asia/macao', 'asia/macau', 'asia/magadan',
                          'asia/makassar', 'asia/manila', 'asia/muscat', 'asia/nicosia', 'asia/novokuznetsk',
                          'asia/novosibirsk', 'asia/omsk', 'asia/oral', 'asia/phnom_penh', 'asia/pontianak',
                          'asia/pyongyang', 'asia/qatar', 'asia/qostanay', 'asia/qyzylorda', 'asia/rangoon',
                          'asia/riyadh', 'asia/saigon', 'asia/sakhalin', 'asia/samarkand', 'asia/seoul',
                          'asia/shanghai', 'asia/singapore', 'asia/srednekolymsk', 'asia/taipei', 'asia/tashkent',
                          'asia/tbilisi', 'asia/tehran', 'asia/tel_aviv', 'asia/thimbu', 'asia/thimphu',
                          'asia/tokyo', 'asia/tomsk', 'asia/ujung_pandang', 'asia/ulaanbaatar',
                          'asia/ulan_bator', 'asia/urumqi', 'asia/ust-nera', 'asia/vientiane', 'asia/vladivostok',
                          'asia/yakutsk', 'asia/yangon', 'asia/yekaterinburg', 'asia/yerevan',
                          'atlantic/azores', 'atlantic/bermuda', 'atlantic/canary', 'atlantic/cape_verde',
                          'atlantic/faeroe', 'atlantic/faroe', 'atlantic/jan_mayen', 'atlantic/madeira',
                          'atlantic/reykjavik', 'atlantic/south_georgia', 'atlantic/st_helena', 'atlantic/stanley',
                          'australia/act', 'australia/adelaide', 'australia/brisbane', 'australia/broken_hill',
                          'australia/canberra', 'australia/currie', 'australia/darwin', 'australia/eucla',
                          'australia/hobart', 'australia/lhi', 'australia/lindeman', 'australia/lord_howe',
                          'australia/melbourne', 'australia/north', 'australia/nsw', 'australia/perth',
                          'australia/queensland', 'australia/south', 'australia/sydney', 'australia/tasmania',
                          'australia/victoria', 'australia/west', 'australia/yancowinna', 'brazil/acre',
                          'brazil/denoronha', 'brazil/east', 'brazil/west', 'canada/atlantic',
                          'canada/central', 'canada/eastern', 'canada/mountain', 'canada/newfoundland', 'canada/pacific',
                          'canada/saskatchewan', 'canada/yukon', 'cet', 'chile/continental',
                          'chile/easterisland', 'cst6cdt', 'cuba', 'eet', 'egypt', 'eire', 'est', 'est5edt', 'etc/gmt',
                          'etc/gmt+0', 'etc/gmt+1', 'etc/gmt+10', 'etc/gmt+11', 'etc/gmt+12', 'etc/gmt+2',
                          'etc/gmt+3', 'etc/gmt+4', 'etc/gmt+5', 'etc/gmt+6', 'etc/gmt+7', 'etc/gmt+8',
                          'etc/gmt+9', 'etc/gmt-0', 'etc/gmt-1', 'etc/gmt-10', 'etc/gmt-11', 'etc/gmt-12',
                          'etc/gmt-13', 'etc/gmt-14', 'etc/gmt-2', 'etc/gmt-3', 'etc/gmt-4', 'etc/gmt-5',
                          'etc/gmt-6', 'etc/gmt-7', 'etc/gmt-8', 'etc/gmt-9', 'etc/gmt0', 'etc/greenwich',
                          'etc/uct', 'etc/universal', 'etc/unknown', 'etc/utc', 'etc/zulu', 'europe/amsterdam',
                          'europe/andorra', 'europe/astrakhan', 'europe/athens', 'europe/belfast',
                          'europe/belgrade', 'europe/berlin', 'europe/bratislava', 'europe/brussels',
                          'europe/bucharest', 'europe/budapest', 'europe/busingen', 'europe/chisinau',
                          'europe/copenhagen', 'europe/dublin', 'europe/gibraltar', 'europe/guernsey', 'europe/helsinki',
                          'europe/isle_of_man', 'europe/istanbul', 'europe/jersey', 'europe/kaliningrad',
                          'europe/kiev', 'europe/kirov', 'europe/kyiv', 'europe/lisbon', 'europe/ljubljana',
                          'europe/london', 'europe/luxembourg', 'europe/madrid', 'europe/malta',
                          'europe/mariehamn', 'europe/minsk', 'europe/monaco', 'europe/moscow', 'europe/nicosia',
                          'europe/oslo', 'europe/paris', 'europe/podgorica', 'europe/prague', 'europe/riga',
                          'europe/rome', 'europe/samara', 'europe/san_marino', 'europe/sarajevo',
                          'europe/saratov', 'europe/simferopol', 'europe/skopje', 'europe/sofia', 'europe/stockholm',
                          'europe/tallinn', 'europe/tirane', 'europe/tiraspol', 'europe/ulyanovsk',
                          'europe/uzhgorod', 'europe/vaduz', 'europe/vatican', 'europe/vienna', 'europe/vilnius',
                          'europe/volgograd', 'europe/warsaw', 'europe/zagreb', 'europe/zaporozhye',
                          'europe/zurich', 'factory', 'gb', 'gb-eire', 'gmt', 'gmt+0', 'gmt-0', 'gmt0',
                          'greenwich', 'hongkong', 'hst', 'iceland', 'indian/antananarivo', 'indian/chagos',
                          'indian/christmas', 'indian/cocos', 'indian/comoro', 'indian/kerguelen', 'indian/mahe',
                          'indian/maldives', 'indian/mauritius', 'indian/mayotte', 'indian/reunion', 'iran',
                          'israel', 'jamaica', 'japan', 'kwajalein', 'libya', 'met', 'mexico/bajanorte',
                          'mexico/bajasur', 'mexico/general', 'mst', 'mst7mdt', 'navajo', 'nz', 'nz-chat',
                          'pacific/apia', 'pacific/auckland', 'pacific/bougainville', 'pacific/chatham',
                          'pacific/chuuk', 'pacific/easter', 'pacific/efate', 'pacific/enderbury',
                          'pacific/fakaofo', 'pacific/fiji', 'pacific/funafuti', 'pacific/galapagos',
                          'pacific/gambier', 'pacific/guadalcanal', 'pacific/guam', 'pacific/honolulu', 'pacific/johnston',
                          'pacific/kanton', 'pacific/kiritimati', 'pacific/kosrae', 'pacific/kwajalein',
                          'pacific/majuro', 'pacific/marquesas', 'pacific/midway', 'pacific/nauru',
                          'pacific/niue', 'pacific/norfolk', 'pacific/noumea', 'pacific/pago_pago',
                          'pacific/palau', 'pacific/pitcairn', 'pacific/pohnpei', 'pacific/ponape',
                          'pacific/port_moresby', 'pacific/rarotonga', 'pacific/saipan', 'pacific/samoa', 'pacific/tahiti',
                          'pacific/tarawa', 'pacific/tongatapu', 'pacific/truk', 'pacific/wake',
                          'pacific/wallis', 'pacific/yap', 'poland', 'portugal', 'prc', 'pst8pdt', 'roc', 'rok',
                          'singapore', 'turkey', 'uct', 'universal', 'us/alaska', 'us/aleutian', 'us/arizona',
                          'us/central', 'us/east-indiana', 'us/eastern', 'us/hawaii', 'us/indiana-starke',
                          'us/michigan', 'us/mountain', 'us/pacific', 'us/samoa', 'utc', 'w-su', 'wet', 'zulu']
                  required:
                  - duration
                  - start
                  type: object
                  x-kubernetes-validations:
                  - message: duration must be above zero
                    rule: self.duration.matches('[1-9]')
                maxItems: 64
                type: array
            type: object
          status:
            description: How much of the Budget is in use. Each list names only the first few.
            nullable: true
            properties:
              conditions:
                default: []
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - observedGeneration
                  - reason
                  - status
                  - type
                  type: object
                type: array
              domains:
                default: []
                description: The slots, by `label=value`.
                items:
                  properties:
                    name:
                      default: ""
                      type: string
                    nodes:
                      default: []
                      items:
                        type: string
                      type: array
                    slots:
                      default: 0
                      format: uint
                      minimum: 0.0
                      type: integer
                  type: object
                type: array
              maxSlots:
                format: uint
                minimum: 0.0
                nullable: true
                type: integer
              maxUnavailable:
                format: uint
                minimum: 0.0
                nullable: true
                type: integer
              observedGeneration:
                default: 0
                format: int64
                type: integer
              selected:
                default: 0
                format: uint
                minimum: 0.0
                type: integer
              slots:
                default: 0
                format: uint
                minimum: 0.0
                type: integer
              unavailable:
                default: 0
                description: The slots, and the nodes that are down or cordoned without one.
                format: uint
                minimum: 0.0
                type: integer
              unavailableNodes:
                default: []
                description: The nodes that are down or cordoned, and have no slot.
                items:
                  type: string
                type: array
              usedBy:
                default: []
                description: The slots, by Rollout.
                items:
                  properties:
                    name:
                      default: ""
                      type: string
                    nodes:
                      default: []
                      items:
                        type: string
                      type: array
                    slots:
                      default: 0
                      format: uint
                      minimum: 0.0
                      type: integer
                  type: object
                type: array
              windowCloses:
                format: date-time
                nullable: true
                type: string
              windowOpens:
                format: date-time
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: Budget
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodestates.nodekeeper.dev
spec:
  group: nodekeeper.dev
  names:
    categories:
    - nodekeeper
    kind: NodeState
    plural: nodestates
    shortNames:
    - nkstate
    - nkstates
    singular: nodestate
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status['silence','health'].verdict
      name: Health
      type: string
    - jsonPath: .spec.grant.number
      name: Slot
      type: integer
    - jsonPath: .status.job.rollout
      name: Rollout
      type: string
    - jsonPath: .status.job.stage
      name: Stage
      type: string
    - jsonPath: .status.job.state
      name: Job
      type: string
    - jsonPath: .status.heartbeat
      name: Heartbeat
      type: date
    - jsonPath: .status.waitingFor
      name: Waiting for
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One node's work and slot, and what its agent reports.
        properties:
          spec:
            properties:
              abandon:
                description: >-
                  Raised above `retry` to have the agent give up a failed job, and only verify
                  the node.
                format: uint64
                minimum: 0.0
                nullable: true
                type: integer
              beforeFailure:
                description: "While the job has failed: the `id` of each entry in `work` that is not known to be a later edit."
                items:
                  type: string
                nullable: true
                type: array
              calls:
                additionalProperties:
                  properties:
                    action:
                      description: >-
                        A `NodeAction`, as JSON. An agent that does not know it can still read the rest
                        of its NodeState.
                      type: string
                    by:
                      type: string
                    expires:
                      description: The agent does not start on the call after this, even if its caller has died.
                      format: date-time
                      type: string
                    note:
                      description: The command's `--reason`.
                      nullable: true
                      type: string
                    unclaimed:
                      description: The `resourceVersion` of the answer while it is unclaimed.
                      type: string
                  required:
                  - action
                  - by
                  - expires
                  - unclaimed
                  type: object
                description: >-
                  What `agent fleet` asks of the agent now, by the name of the object that is to
                  hold the answer.
                type: object
              closed:
                default: 0
                description: No grant up to this number may be delivered or claimed.
                format: uint64
                minimum: 0.0
                type: integer
              displaced:
                description: The node lost a grant before it had claimed it.
                nullable: true
                properties:
                  at:
                    format: date-time
                    type: string
                  notBefore:
                    format: date-time
                    type: string
                  reason:
                    type: string
                required:
                - at
                - notBefore
                - reason
                type: object
              faultDrain:
                description: >-
                  Whether a host with Slurm may drain itself for a fault. Absent if no controller
                  caps that.
                nullable: true
                properties:
                  allowed:
                    default: false
                    type: boolean
                  refusedUntil:
                    description: The cap is reached. The controller renews this for as long as it is.
                    format: date-time
                    nullable: true
                    type: string
                type: object
              grant:
                nullable: true
                properties:
                  awaits:
                    description: What a verified node is waiting for before it is back in service.
                    nullable: true
                    type: string
                  blocked:
                    description: Why the node must stop before its next stage.
                    nullable: true
                    type: string
                  claimBy:
                    description: >-
                      When the Budget's window closes. The agent does not claim later, even if no
                      controller is running.
                    format: date-time
                    nullable: true
                    type: string
                  drained:
                    description: The node is cordoned, and no pod is left that a drain would remove.
                    type: boolean
                  number:
                    format: uint64
                    minimum: 0.0
                    type: integer
                  obstacle:
                    description: What holds up the drain.
                    nullable: true
                    type: string
                  powerCycles:
                    description: The controller's `--power-config` lists the node.
                    type: boolean
                  returnWithin:
                    description: A duration, such as 90s or 1h 30m.
                    pattern: ^ *[0-9P].*[A-Za-z]$
                    type: string
                  returning:
                    description: Since when the node has been verified, and not back in service.
                    format: date-time
                    nullable: true
                    type: string
                  rollout:
                    type: string
                  since:
                    description: When the grant was delivered, or `drained` last changed.
                    format: date-time
                    type: string
                required:
                - drained
                - number
                - returnWithin
                - rollout
                - since
                type: object
              nodeUid:
                description: >-
                  The UID of the Node that this spec is for. A later Node of the same name
                  ignores the spec.
                type: string
              pastSlots:
                description: The node's latest few slots, oldest first.
                items:
                  properties:
                    from:
                      format: date-time
                      type: string
                    rollout:
                      type: string
                    setAside:
                      description: The node gave the slot up in the middle of its job.
                      type: boolean
                    to:
                      format: date-time
                      type: string
                  required:
                  - from
                  - rollout
                  - to
                  type: object
                type: array
              powerCycle:
                description: The node's latest power cycle. The ledger has the other copy.
                nullable: true
                properties:
                  at:
                    format: date-time
                    type: string
                  by:
                    description: The one term of one leader that may turn the node off.
                    type: string
                  grant:
                    description: The number of the slot.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  method:
                    type: string
                  node:
                    type: string
                  outcome:
                    description: How far a power cycle has come. Of two copies, the greater is the later.
                    properties:
                      cause:
                        type: string
                      since:
                        format: date-time
                        type: string
                      state:
                        type: string
                    required:
                    - since
                    - state
                    type: object
                  until:
                    description: Until then the power may still go off.
                    format: date-time
                    type: string
                required:
                - at
                - by
                - grant
                - method
                - node
                - outcome
                - until
                type: object
              quarantine:
                description: A quarantine or a release that the status does not show yet.
                properties:
                  automatic:
                    description: A quarantine or a release.
                    nullable: true
                    properties:
                      at:
                        format: date-time
                        type: string
                      by:
                        type: string
                      number:
                        description: The decision with the highest number stands.
                        format: uint64
                        minimum: 0.0
                        type: integer
                      quarantined:
                        description: False for a release.
                        type: boolean
                      reason:
                        description: Empty for a release that gave none.
                        type: string
                    required:
                    - at
                    - by
                    - number
                    - quarantined
                    - reason
                    type: object
                  operator:
                    description: A quarantine or a release.
                    nullable: true
                    properties:
                      at:
                        format: date-time
                        type: string
                      by:
                        type: string
                      number:
                        description: The decision with the highest number stands.
                        format: uint64
                        minimum: 0.0
                        type: integer
                      quarantined:
                        description: False for a release.
                        type: boolean
                      reason:
                        description: Empty for a release that gave none.
                        type: string
                    required:
                    - at
                    - by
                    - number
                    - quarantined
                    - reason
                    type: object
                type: object
              quarantineRefused:
                description: The node has quarantined itself, and the fleet's cap has no room for it.
                type: boolean
              requested:
                description: Who last raised `retry` or `abandon`, for the node's history.
                nullable: true
                properties:
                  by:
                    type: string
                  note:
                    description: The command's `--reason`.
                    nullable: true
                    type: string
                  number:
                    description: >-
                      The value that was set. An older client raises `retry` or `abandon` and leaves
                      this behind.
                    format: uint64
                    minimum: 0.0
                    type: integer
                required:
                - by
                - number
                type: object
              retry:
                description: Raised to have the agent retry a failed job.
                format: uint64
                minimum: 0.0
                nullable: true
                type: integer
              selfTest:
                description: >-
                  Asks the node for a self-test under a slot and a drain. Removing it calls off
                  one that has not begun.
                nullable: true
                properties:
                  by:
                    type: string
                  newNode:
                    description: The controller has asked, and lifts the start-up taint once it has the answer.
                    type: boolean
                  note:
                    description: The command's `--reason`.
                    nullable: true
                    type: string
                  number:
                    description: The node takes up each higher number once.
                    format: uint64
                    minimum: 0.0
                    type: integer
                required:
                - by
                - number
                type: object
              work:
                description: The Rollouts that the node is to prepare and run next, in order.
                items:
                  properties:
                    document:
                      default: ""
                      description: The Rollout's packages, as JSON.
                      type: string
                    held:
                      default: false
                      description: The node may not start on this Rollout now.
                      type: boolean
                    id:
                      default: ""
                      description: A digest of the document.
                      type: string
                    includeQuarantined:
                      description: >-
                        The Rollout runs on a quarantined node too. This is not in the document, so
                        that setting it is no edit of the packages.
                      type: boolean
                    rollout:
                      default: ""
                      type: string
                    since:
                      default: "1970-01-01T00:00:00Z"
                      description: When the node was given this Rollout.
                      format: date-time
                      type: string
                    skipCordoned:
                      description: >-
                        The node claims no slot for the Rollout while someone else has it drained in
                        Slurm.
                      type: boolean
                  type: object
                type: array
            type: object
          status:
            nullable: true
            properties:
              agentVersion:
                default: ""
                type: string
              bootId:
                default: ""
                type: string
              busyGpus:
                default: 0
                description: >-
                  GPUs with a compute process, as of the last write. A change in this causes no
                  write.
                format: uint32
                minimum: 0.0
                type: integer
              claim:
                default: 0
                description: The number of the latest grant that the agent has claimed.
                format: uint64
                minimum: 0.0
                type: integer
              drainedByOther:
                description: When the agent last asked Slurm, someone else had the node drained or down.
                type: boolean
              drainedForFault:
                description: >-
                  The agent has drained the node in Slurm for a fault. Absent from one that would
                  not ask first.
                nullable: true
                type: boolean
              drainsItself:
                description: >-
                  The agent drains the node in Slurm between the grant and its claim, which may
                  take days.
                type: boolean
              driverVersion:
                nullable: true
                type: string
              faults:
                description: >-
                  A summary of the node's fault record, as of the last write. A change in this
                  causes no write.
                nullable: true
                properties:
                  entries:
                    description: Fatal faults come before warnings, and then the latest comes first.
                    items:
                      description: Every occurrence of one fault, on one part, under one driver.
                      properties:
                        check:
                          type: string
                        code:
                          description: The number of an Xid or an SXid.
                          format: uint32
                          minimum: 0.0
                          nullable: true
                          type: integer
                        device:
                          nullable: true
                          type: string
                        driverVersion:
                          nullable: true
                          type: string
                        endedAt:
                          description: When the last occurrence ended. Absent while it lasts.
                          format: date-time
                          nullable: true
                          type: string
                        firstSeen:
                          format: date-time
                          type: string
                        latest:
                          description: When the latest few occurrences began, oldest first.
                          items:
                            format: date-time
                            type: string
                          type: array
                        occurrences:
                          description: >-
                            A fault that comes and goes within a boot counts once, unless it was reset or
                            accepted between.
                          format: uint32
                          minimum: 0.0
                          type: integer
                        replaced:
                          description: Another part has taken this one's place.
                          type: boolean
                        serial:
                          nullable: true
                          type: string
                        severity:
                          description: Ordered worst first.
                          enum:
                          - fatal
                          - unknown
                          - warning
                          - info
                          type: string
                        uuid:
                          nullable: true
                          type: string
                      required:
                      - check
                      - firstSeen
                      - latest
                      - occurrences
                      - severity
                      type: object
                    type: array
                  formerDrivers:
                    description: The GPU drivers that the node ran before its present one, the latest first.
                    items:
                      properties:
                        until:
                          format: date-time
                          type: string
                        version:
                          type: string
                      required:
                      - until
                      - version
                      type: object
                    type: array
                  omitted:
                    description: The entries for which there was no room.
                    nullable: true
                    properties:
                      endedAt:
                        description: When the last of them ended. Absent while one of them lasts.
                        format: date-time
                        nullable: true
                        type: string
                      entries:
                        format: uint32
                        minimum: 0.0
                        type: integer
                    required:
                    - entries
                    type: object
                type: object
              gpus:
                description: >-
                  The physical GPUs, as of the last write at which there were any. A change in
                  this causes no write.
                format: uint32
                minimum: 0.0
                nullable: true
                type: integer
              health:
                nullable: true
                properties:
                  findings:
                    description: The most severe findings, up to ten.
                    items:
                      properties:
                        action:
                          enum:
                          - none
                          - restart_app
                          - reset_gpu
                          - reboot
                          - inspect
                          type: string
                        check:
                          type: string
                        code:
                          description: The number of an Xid or an SXid.
                          format: uint32
                          minimum: 0.0
                          nullable: true
                          type: integer
                        denied:
                          description: The agent had no permission to read what the check needs.
                          type: boolean
                        device:
                          description: A PCI address where the device has one, since names change between boots.
                          nullable: true
                          type: string
                        message:
                          type: string
                        severity:
                          description: Ordered worst first.
                          enum:
                          - fatal
                          - unknown
                          - warning
                          - info
                          type: string
                      required:
                      - action
                      - check
                      - message
                      - severity
                      type: object
                    type: array
                  verdict:
                    enum:
                    - ready
                    - not_ready
                    - unknown
                    type: string
                required:
                - findings
                - verdict
                type: object
              heartbeat:
                default: "1970-01-01T00:00:00Z"
                format: date-time
                type: string
              heartbeatSeconds:
                default: 0
                format: uint32
                minimum: 0.0
                type: integer
              hold:
                description: A hold that was set with `agent hold` on the node.
                nullable: true
                properties:
                  by:
                    description: Who set the hold.
                    type: string
                  reason:
                    type: string
                  until:
                    format: date-time
                    type: string
                required:
                - by
                - reason
                - until
                type: object
              job:
                nullable: true
                properties:
                  cause:
                    description: Why the job failed.
                    nullable: true
                    type: string
                  drains:
                    type: boolean
                  holdsIfKilled:
                    description: "Whether a package has `ifKilled: hold`, which forbids a power cycle. An older agent does not say."
                    nullable: true
                    type: boolean
                  id:
                    description: >-
                      The `id` of the entry in `spec.work` that this job runs, unless the Rollout has
                      changed since.
                    nullable: true
                    type: string
                  rebootAskedIn:
                    description: "While the job waits for its reboot: the id of the boot in which it asked for it."
                    nullable: true
                    type: string
                  reboots:
                    description: The job has failed, and is making a reboot that an operator has asked for since.
                    type: boolean
                  resumesAlone:
                    description: >-
                      The host resumes itself in Slurm even if it is cut off, since it expects no
                      power cycle.
                    type: boolean
                  rollout:
                    type: string
                  stage:
                    type: string
                  state:
                    enum:
                    - preparing
                    - needs_slot
                    - running
                    - failed
                    type: string
                  step:
                    description: >-
                      The number of the step that failed. `cause` then names its package and its
                      stage.
                    format: uint64
                    minimum: 0.0
                    nullable: true
                    type: integer
                required:
                - drains
                - rollout
                - stage
                - state
                type: object
              kernelVersion:
                nullable: true
                type: string
              needsPerson:
                description: Why the node will not repair the fault that it has.
                nullable: true
                type: string
              nodeUid:
                default: ""
                type: string
              packages:
                default: []
                items:
                  description: >-
                    A package as `agent status` shows it. Its fields are plain text, so that a
                    controller can read a newer agent's report.
                  properties:
                    failed:
                      default: false
                      type: boolean
                    installed:
                      description: The version that was last verified, which a job may be changing.
                      nullable: true
                      type: string
                    name:
                      default: ""
                      type: string
                    reason:
                      nullable: true
                      type: string
                    rollout:
                      default: ""
                      type: string
                    settings:
                      description: >-
                        A digest of the package's `env` and `config`. Only a package that is installed
                        and verified has one.
                      nullable: true
                      type: string
                    stage:
                      default: ""
                      type: string
                    state:
                      default: ""
                      type: string
                    version:
                      default: ""
                      type: string
                  type: object
                type: array
              quarantine:
                description: The latest quarantine or release that the agent knows of.
                properties:
                  automatic:
                    description: A quarantine or a release.
                    nullable: true
                    properties:
                      at:
                        format: date-time
                        type: string
                      by:
                        type: string
                      number:
                        description: The decision with the highest number stands.
                        format: uint64
                        minimum: 0.0
                        type: integer
                      quarantined:
                        description: False for a release.
                        type: boolean
                      reason:
                        description: Empty for a release that gave none.
                        type: string
                    required:
                    - at
                    - by
                    - number
                    - quarantined
                    - reason
                    type: object
                  operator:
                    description: A quarantine or a release.
                    nullable: true
                    properties:
                      at:
                        format: date-time
                        type: string
                      by:
                        type: string
                      number:
                        description: The decision with the highest number stands.
                        format: uint64
                        minimum: 0.0
                        type: integer
                      quarantined:
                        description: False for a release.
                        type: boolean
                      reason:
                        description: Empty for a release that gave none.
                        type: string
                    required:
                    - at
                    - by
                    - number
                    - quarantined
                    - reason
                    type: object
                type: object
              request:
                description: >-
                  A repair, a reboot or a self-test that the node wants a slot for. It becomes
                  the job once it is granted.
                nullable: true
                properties:
                  reason:
                    type: string
                  rollout:
                    description: "`self_repair`, `requested_reboot`, `self_test` or `scheduled_self_test`."
                    type: string
                  waits:
                    description: The node wants no slot yet, such as while its jobs in Slurm end.
                    type: boolean
                required:
                - reason
                - rollout
                type: object
              selfTest:
                nullable: true
                properties:
                  answered:
                    default: 0
                    description: >-
                      The number of the latest request that has had its self-test, or was called off
                      on the node.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  last:
                    description: The tests that did not pass, and the lowest value of each other test.
                    nullable: true
                    properties:
                      at:
                        format: date-time
                        type: string
                      result:
                        description: Ordered worst first.
                        enum:
                        - failed
                        - passed
                        - unknown
                        type: string
                      tests:
                        items:
                          description: One test of one device, or of the whole node.
                          properties:
                            device:
                              description: A GPU's PCI address, or the name of an RDMA port.
                              nullable: true
                              type: string
                            message:
                              type: string
                            name:
                              description: A failure becomes the finding `selftest.NAME`.
                              type: string
                            result:
                              description: Ordered worst first.
                              enum:
                              - failed
                              - passed
                              - unknown
                              type: string
                            unit:
                              nullable: true
                              type: string
                            value:
                              format: double
                              nullable: true
                              type: number
                          required:
                          - message
                          - name
                          - result
                          type: object
                        type: array
                    required:
                    - at
                    - result
                    - tests
                    type: object
                  newNodes:
                    description: "The agent's config has `selfTest.newNodes: true`."
                    type: boolean
                type: object
              silence:
                description: >-
                  The controller's mark on the report of an agent that has gone silent. The next
                  report drops it.
                nullable: true
                properties:
                  verdict:
                    description: Always `silent`.
                    type: string
                required:
                - verdict
                type: object
              underWay:
                default: false
                description: True from the claim until the job is verified, whatever state its stages are in.
                type: boolean
              waitingCode:
                description: The stable code of `waitingFor`.
                nullable: true
                type: string
              waitingFor:
                nullable: true
                type: string
              waitingUntil:
                description: The deadline of that wait, if it has one.
                format: date-time
                nullable: true
                type: string
              watchOnly:
                description: "The agent's config has `maintenance.enabled: false`."
                type: boolean
            type: object
        required:
        - spec
        title: NodeState
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: slotledgers.nodekeeper.dev
spec:
  group: nodekeeper.dev
  names:
    categories:
    - nodekeeper
    kind: SlotLedger
    plural: slotledgers
    shortNames:
    - nkledger
    - nkledgers
    singular: slotledger
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.lastGrant
      name: Last grant
      type: integer
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Every slot in the cluster. Read it with `agent fleet slots`.
        properties:
          spec:
            properties:
              alertAfter:
                description: >-
                  The controller's `--drain-alert-after` and `--slot-alert-after`, kept here so
                  that a client judges as it does.
                properties:
                  drain:
                    description: A duration, such as 90s or 1h 30m.
                    nullable: true
                    pattern: ^ *[0-9P].*[A-Za-z]$
                    type: string
                  slot:
                    description: A duration, such as 90s or 1h 30m.
                    nullable: true
                    pattern: ^ *[0-9P].*[A-Za-z]$
                    type: string
                type: object
              batches:
                description: Batches are kept here so that a grant and its place in a batch are one write.
                items:
                  description: The current batch of one compartment of a Rollout that has a strategy.
                  properties:
                    compartment:
                      default: ""
                      description: Empty for the nodes that are in no compartment.
                      type: string
                    edition:
                      default: ""
                      description: >-
                        A digest of the packages and the strategy. When it changes, the batches start
                        afresh.
                      type: string
                    faults:
                      additionalProperties:
                        type: string
                      default: {}
                      description: "By node: a fatal finding that was new in this soak or an earlier one, and has not cleared."
                      type: object
                    hadFailure:
                      default: false
                      type: boolean
                    members:
                      additionalProperties:
                        items:
                          type: string
                        type: array
                      default: {}
                      description: >-
                        The nodes that were granted a slot, each with the fatal findings that it
                        already had.
                      type: object
                    number:
                      default: 0
                      format: uint32
                      minimum: 0.0
                      type: integer
                    rollout:
                      default: ""
                      type: string
                    size:
                      default: 0
                      format: uint32
                      minimum: 0.0
                      type: integer
                    soakEnds:
                      description: Set once the last member has given up its slot.
                      format: date-time
                      nullable: true
                      type: string
                  type: object
                type: array
              faultDrains:
                description: The hosts that count against the controller's `--slurm-drain-limit`.
                properties:
                  full:
                    default: false
                    description: There is no room for another.
                    type: boolean
                  hosts:
                    default: []
                    description: Each may drain itself in Slurm for a fault, or has done so.
                    items:
                      type: string
                    type: array
                type: object
              forgotten:
                additionalProperties:
                  format: uint
                  minimum: 0.0
                  type: integer
                description: "By Rollout: how many deleted Nodes it has forgotten. Each job that is done takes one off."
                type: object
              frozenUntil:
                description: An uninstall is under way, and nothing is granted before this.
                format: date-time
                nullable: true
                type: string
              gpuTime:
                description: What the slots that have ended have cost.
                properties:
                  seconds:
                    additionalProperties:
                      format: uint64
                      minimum: 0.0
                      type: integer
                    default: {}
                    description: GPU-seconds, by Rollout.
                    type: object
                  stopped:
                    description: >-
                      The slots that are still set aside, and were added to `seconds` when an
                      operator quarantined their nodes.
                    items:
                      format: uint64
                      minimum: 0.0
                      type: integer
                    type: array
                type: object
              holds:
                additionalProperties:
                  properties:
                    by:
                      description: Who set the hold.
                      type: string
                    reason:
                      type: string
                    until:
                      format: date-time
                      type: string
                  required:
                  - by
                  - reason
                  - until
                  type: object
                description: The holds from `agent fleet hold`, by node, or under `*` for every node.
                type: object
              labelKeys:
                description: "The labels that slots record: those that some selector or domain reads."
                items:
                  type: string
                type: array
              lastGrant:
                default: 0
                description: The number of the latest grant. No number is used twice.
                format: uint64
                minimum: 0.0
                type: integer
              powerCycles:
                description: The ledger's part.
                properties:
                  blocked:
                    additionalProperties:
                      type: string
                    description: "By node: why a silent slot holder is not power-cycled. Only the controller has the config."
                    type: object
                  recent:
                    description: >-
                      Each stays until it has ended, an hour has passed, and its slot has left the
                      ledger.
                    items:
                      properties:
                        at:
                          format: date-time
                          type: string
                        by:
                          description: The one term of one leader that may turn the node off.
                          type: string
                        grant:
                          description: The number of the slot.
                          format: uint64
                          minimum: 0.0
                          type: integer
                        method:
                          type: string
                        node:
                          type: string
                        outcome:
                          description: How far a power cycle has come. Of two copies, the greater is the later.
                          properties:
                            cause:
                              type: string
                            since:
                              format: date-time
                              type: string
                            state:
                              type: string
                          required:
                          - since
                          - state
                          type: object
                        until:
                          description: Until then the power may still go off.
                          format: date-time
                          type: string
                      required:
                      - at
                      - by
                      - grant
                      - method
                      - node
                      - outcome
                      - until
                      type: object
                    type: array
                type: object
              repairLimit:
                description: >-
                  The controller's `--repair-limit`, kept here so that `agent fleet why` judges
                  as the controller does.
                nullable: true
                properties:
                  count:
                    format: uint32
                    minimum: 1.0
                    nullable: true
                    type: integer
                  percent:
                    description: A percentage of the selected nodes, rounded down, and at least one node.
                    format: uint32
                    maximum: 100.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                type: object
                x-kubernetes-validations:
                - message: give count or percent, not both
                  rule: "!(has(self.count) && has(self.percent))"
              selfQuarantined:
                description: >-
                  The Nodes that have quarantined themselves within the fleet's cap, and may be
                  cordoned for it.
                properties:
                  full:
                    default: false
                    description: Another node has quarantined itself, and there is no room for it.
                    type: boolean
                  nodes:
                    default: []
                    items:
                      type: string
                    type: array
                type: object
              setAside:
                default: []
                description: >-
                  Nodes that gave up a slot in the middle of a job. They stay cordoned, and count
                  as failed.
                items:
                  properties:
                    before:
                      description: >-
                        What the node must be like again to count as back in service. A rebuilt slot
                        has no record.
                      nullable: true
                      properties:
                        gpus:
                          default: 0
                          description: Its allocatable GPUs, shares of GPUs and MIG devices, and its GPUs under DRA.
                          format: uint64
                          minimum: 0.0
                          type: integer
                        taints:
                          default: []
                          description: Its `NoSchedule` and `NoExecute` taints, each as `key:Effect`.
                          items:
                            type: string
                          type: array
                        up:
                          default: false
                          description: The Node was Ready.
                          type: boolean
                      type: object
                    drains:
                      default: false
                      description: The job needs the node drained.
                      type: boolean
                    labels:
                      additionalProperties:
                        type: string
                      default: {}
                      description: >-
                        The node's labels at the grant, so that a label that vanishes during the job
                        frees nothing.
                      type: object
                    leaving:
                      default: false
                      description: The node is to be set aside, once its grant is closed.
                      type: boolean
                    node:
                      default: ""
                      type: string
                    nodeUid:
                      default: ""
                      type: string
                    number:
                      default: 0
                      format: uint64
                      minimum: 0.0
                      type: integer
                    rollout:
                      default: ""
                      type: string
                    since:
                      default: "1970-01-01T00:00:00Z"
                      format: date-time
                      type: string
                    stateUid:
                      default: ""
                      description: The NodeState that the grant may be delivered to.
                      type: string
                  type: object
                type: array
              slots:
                default: []
                items:
                  properties:
                    before:
                      description: >-
                        What the node must be like again to count as back in service. A rebuilt slot
                        has no record.
                      nullable: true
                      properties:
                        gpus:
                          default: 0
                          description: Its allocatable GPUs, shares of GPUs and MIG devices, and its GPUs under DRA.
                          format: uint64
                          minimum: 0.0
                          type: integer
                        taints:
                          default: []
                          description: Its `NoSchedule` and `NoExecute` taints, each as `key:Effect`.
                          items:
                            type: string
                          type: array
                        up:
                          default: false
                          description: The Node was Ready.
                          type: boolean
                      type: object
                    drains:
                      default: false
                      description: The job needs the node drained.
                      type: boolean
                    labels:
                      additionalProperties:
                        type: string
                      default: {}
                      description: >-
                        The node's labels at the grant, so that a label that vanishes during the job
                        frees nothing.
                      type: object
                    leaving:
                      default: false
                      description: The node is to be set aside, once its grant is closed.
                      type: boolean
                    node:
                      default: ""
                      type: string
                    nodeUid:
                      default: ""
                      type: string
                    number:
                      default: 0
                      format: uint64
                      minimum: 0.0
                      type: integer
                    rollout:
                      default: ""
                      type: string
                    since:
                      default: "1970-01-01T00:00:00Z"
                      format: date-time
                      type: string
                    stateUid:
                      default: ""
                      description: The NodeState that the grant may be delivered to.
                      type: string
                  type: object
                type: array
              startupTaint:
                description: The controller's `--startup-taint`, kept here for the same reason.
                nullable: true
                type: string
              taintLimit:
                description: >-
                  The controller's `--taint-unready` while it leaves a node untainted, so that a
                  client can tell which.
                nullable: true
                properties:
                  count:
                    format: uint32
                    minimum: 1.0
                    nullable: true
                    type: integer
                  percent:
                    description: A percentage of the selected nodes, rounded down, and at least one node.
                    format: uint32
                    maximum: 100.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                type: object
                x-kubernetes-validations:
                - message: give count or percent, not both
                  rule: "!(has(self.count) && has(self.percent))"
              terms:
                additionalProperties:
                  type: string
                description: >-
                  The tolerations and timeouts of each Rollout that has a slot, as JSON. They
                  outlast its deletion.
                type: object
              timings:
                description: How long recent jobs took, with the latest Rollout last.
                items:
                  description: How long a Rollout's latest jobs held their slots.
                  properties:
                    packages:
                      default: []
                      items:
                        type: string
                      type: array
                    rollout:
                      default: ""
                      type: string
                    seconds:
                      default: []
                      items:
                        format: uint32
                        minimum: 0.0
                        type: integer
                      type: array
                  type: object
                type: array
            type: object
        required:
        - spec
        title: SlotLedger
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: rolloutrevisions.nodekeeper.dev
spec:
  group: nodekeeper.dev
  names:
    kind: RolloutRevision
    plural: rolloutrevisions
    shortNames:
    - nkrevision
    - nkrevisions
    singular: rolloutrevision
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.rollout
      name: Rollout
      type: string
    - jsonPath: .spec.number
      name: Revision
      type: integer
    - jsonPath: .spec.promotion
      name: Promotion
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Packages that a Rollout has had. Read them with `agent fleet revisions`.
        properties:
          spec:
            description: A revision as it is stored.
            properties:
              beganWithoutCanary:
                description: >-
                  The Rollout had no canary when this was recorded, whatever it has been given
                  since.
                type: boolean
              created:
                default: "1970-01-01T00:00:00Z"
                format: date-time
                type: string
              digest:
                default: ""
                description: A digest of the packages.
                type: string
              followsHalt:
                description: The revision before had halted the Rollout when this one replaced it.
                type: boolean
              generation:
                default: 0
                description: The Rollout's generation when this was recorded.
                format: int64
                type: integer
              number:
                default: 0
                description: Each edit of the packages takes the next number, a rollback too.
                format: uint64
                minimum: 0.0
                type: integer
              packages:
                description: The Rollout's `spec.packages`, as JSON.
                type: string
                x-kubernetes-validations:
                - message: the packages of a revision cannot be changed
                  rule: self == oldSelf
              promotion:
                default: awaited
                enum:
                - awaited
                - given
                - not_needed
                type: string
              reappliedAfter:
                description: The rollback that had withdrawn these packages before they were applied again.
                format: uint64
                minimum: 0.0
                nullable: true
                type: integer
              rollbackTo:
                description: The earlier revision that this one returns to. Those in between are withdrawn.
                format: uint64
                minimum: 0.0
                nullable: true
                type: integer
              rollout:
                default: ""
                type: string
              versions:
                default: []
                items:
                  description: What tells from a node's report whether it has one package of a revision.
                  properties:
                    name:
                      default: ""
                      type: string
                    settings:
                      default: ""
                      description: A digest of the package's `env` and `config`.
                      type: string
                    uninstall:
                      type: boolean
                    version:
                      default: ""
                      type: string
                  type: object
                type: array
            required:
            - packages
            type: object
        required:
        - spec
        title: RolloutRevision
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: fleetcommands.nodekeeper.dev
spec:
  group: nodekeeper.dev
  names:
    kind: FleetCommand
    plural: fleetcommands
    shortNames:
    - nkcommand
    - nkcommands
    singular: fleetcommand
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.by
      name: By
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One `agent fleet` command, and who ran it. Read them with `agent fleet audit`.
        properties:
          spec:
            properties:
              action:
                oneOf:
                - required:
                  - pause
                - required:
                  - resume
                - required:
                  - promote
                - required:
                  - rollback
                - required:
                  - retry
                - required:
                  - abandon
                - required:
                  - setAside
                - required:
                  - returnToService
                - required:
                  - hold
                - required:
                  - quarantine
                - required:
                  - release
                - required:
                  - selfTest
                - required:
                  - call
                - required:
                  - uninstall
                properties:
                  abandon:
                    properties:
                      nodes:
                        items:
                          maxLength: 253
                          pattern: ^[A-Za-z0-9_](\.?[A-Za-z0-9_-])*\.?$
                          type: string
                        maxItems: 10000
                        minItems: 1
                        type: array
                    required:
                    - nodes
                    type: object
                  call:
                    description: Has the agent of each node run one of its own commands.
                    properties:
                      action:
                        description: One of the agent's own commands, with its flags.
                        oneOf:
                        - required:
                          - logs
                        - required:
                          - history
                        - required:
                          - report
                        - required:
                          - reboot
                        - required:
                          - accept
                        - required:
                          - abort
                        properties:
                          abort:
                            type: object
                          accept:
                            properties:
                              device:
                                maxLength: 253
                                nullable: true
                                type: string
                            type: object
                          history:
                            properties:
                              json:
                                type: boolean
                              last:
                                format: uint32
                                minimum: 0.0
                                nullable: true
                                type: integer
                              name:
                                maxLength: 253
                                nullable: true
                                pattern: ^[A-Za-z0-9_](\.?[A-Za-z0-9_-])*\.?$
                                type: string
                            required:
                            - json
                            type: object
                          logs:
                            properties:
                              json:
                                type: boolean
                              package:
                                maxLength: 253
                                nullable: true
                                pattern: ^[A-Za-z0-9_](\.?[A-Za-z0-9_-])*\.?$
                                type: string
                              stage:
                                maxLength: 253
                                nullable: true
                                pattern: ^[A-Za-z0-9_](\.?[A-Za-z0-9_-])*\.?$
                                type: string
                              step:
                                format: uint32
                                minimum: 0.0
                                nullable: true
                                type: integer
                            required:
                            - json
                            type: object
                          reboot:
                            properties:
                              cancel:
                                type: boolean
                            required:
                            - cancel
                            type: object
                          report:
                            properties:
                              anonymous:
                                type: boolean
                            required:
                            - anonymous
                            type: object
                        type: object
                      nodes:
                        items:
                          maxLength: 253
                          pattern: ^[A-Za-z0-9_](\.?[A-Za-z0-9_-])*\.?$
                          type: string
                        maxItems: 10000
                        minItems: 1
                        type: array
                    required:
                    - action
                    - nodes
                    type: object
                  hold:
                    description: Without `nodes` it is on the whole fleet. Without `until` the hold ends.
                    properties:
                      nodes:
                        items:
                          maxLength: 253
                          pattern: ^[A-Za-z0-9_](\.?[A-Za-z0-9_-])*\.?$
                          type: string
                        maxItems: 10000
                        minItems: 1
                        nullable: true
                        type: array
                      until:
                        format: date-time
                        nullable: true
                        type: string
                    type: object
                  pause:
                    properties:
                      rollout:
                        maxLength: 253
                        pattern: ^[A-Za-z0-9_](\.?[A-Za-z0-9_-])*\.?$
                        type: string
                    required:
                    - rollout
                    type: object
                  promote:
                    properties:
                      force:
                        type: boolean
                      rollout:
                        maxLength: 253
                        pattern: ^[A-Za-z0-9_](\.?[A-Za-z0-9_-])*\.?$
                        type: string
                    required:
                    - force
                    - rollout
                    type: object
                  quarantine:
                    properties:
                      nodes:
                        items:
                          maxLength: 253
                          pattern: ^[A-Za-z0-9_](\.?[A-Za-z0-9_-])*\.?$
                          type: string
                        maxItems: 10000
                        minItems: 1
                        type: array
                    required:
                    - nodes
                    type: object
                  release:
                    properties:
                      force:
                        type: boolean
                      nodes:
                        items:
                          maxLength: 253
                          pattern: ^[A-Za-z0-9_](\.?[A-Za-z0-9_-])*\.?$
                          type: string
                        maxItems: 10000
                        minItems: 1
                        type: array
                    required:
                    - force
                    - nodes
                    type: object
                  resume:
                    properties:
                      rollout:
                        maxLength: 253
                        pattern: ^[A-Za-z0-9_](\.?[A-Za-z0-9_-])*\.?$
                        type: string
                    required:
                    - rollout
                    type: object
                  retry:
                    description: Each name is a node's, or else a Rollout's.
                    properties:
                      names:
                        items:
                          maxLength: 253
                          pattern: ^[A-Za-z0-9_](\.?[A-Za-z0-9_-])*\.?$
                          type: string
                        maxItems: 10000
                        minItems: 1
                        type: array
                    required:
                    - names
                    type: object
                  returnToService:
                    properties:
                      nodes:
                        items:
                          maxLength: 253
                          pattern: ^[A-Za-z0-9_](\.?[A-Za-z0-9_-])*\.?$
                          type: string
                        maxItems: 10000
                        minItems: 1
                        type: array
                    required:
                    - nodes
                    type: object
                  rollback:
                    description: >-
                      Without `to` it returns to the last revision that was promoted and not
                      withdrawn.
                    properties:
                      rollout:
                        maxLength: 253
                        pattern: ^[A-Za-z0-9_](\.?[A-Za-z0-9_-])*\.?$
                        type: string
                      to:
                        format: uint64
                        minimum: 0.0
                        nullable: true
                        type: integer
                    required:
                    - rollout
                    type: object
                  selfTest:
                    properties:
                      cancel:
                        type: boolean
                      nodes:
                        items:
                          maxLength: 253
                          pattern: ^[A-Za-z0-9_](\.?[A-Za-z0-9_-])*\.?$
                          type: string
                        maxItems: 10000
                        minItems: 1
                        type: array
                    required:
                    - cancel
                    - nodes
                    type: object
                  setAside:
                    properties:
                      nodes:
                        items:
                          maxLength: 253
                          pattern: ^[A-Za-z0-9_](\.?[A-Za-z0-9_-])*\.?$
                          type: string
                        maxItems: 10000
                        minItems: 1
                        type: array
                    required:
                    - nodes
                    type: object
                  uninstall:
                    description: Only ever a record. The controller refuses it.
                    properties:
                      prepare:
                        type: boolean
                    required:
                    - prepare
                    type: object
                type: object
              by:
                description: The user who created this object. An admission policy refuses any other name.
                maxLength: 512
                type: string
              byClient:
                description: >-
                  The client carries the command out with its user's own rights, and this is only
                  the record.
                type: boolean
              reason:
                maxLength: 256
                nullable: true
                type: string
              timeoutSeconds:
                description: How long the controller has to take the command, and then each node to answer.
                format: uint32
                maximum: 600.0
                minimum: 1.0
                type: integer
            required:
            - action
            - by
            - timeoutSeconds
            type: object
          status:
            nullable: true
            properties:
              message:
                default: ""
                description: What the command printed.
                type: string
              phase:
                enum:
                - done
                - failed
                - started
                type: string
            required:
            - phase
            type: object
        required:
        - spec
        title: FleetCommand
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeanswers.nodekeeper.dev
spec:
  group: nodekeeper.dev
  names:
    kind: NodeAnswer
    plural: nodeanswers
    singular: nodeanswer
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A node's answer to an `agent fleet` command. It lasts a few minutes at most.
        properties:
          spec:
            type: object
          status:
            description: >-
              The status of a `NodeAnswer` or a `StepOutput`. It is absent until the agent
              has claimed the call.
            nullable: true
            properties:
              message:
                default: ""
                description: Its warnings, or why it failed.
                maxLength: 2048
                type: string
              output:
                default: ""
                description: The command's standard output, in base64.
                maxLength: 1048576
                type: string
              started:
                default: false
                type: boolean
              succeeded:
                description: Absent while the command runs.
                nullable: true
                type: boolean
              truncated:
                default: false
                description: The start of the output is left out.
                type: boolean
            type: object
        required:
        - spec
        title: NodeAnswer
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: stepoutputs.nodekeeper.dev
spec:
  group: nodekeeper.dev
  names:
    kind: StepOutput
    plural: stepoutputs
    singular: stepoutput
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A node's answer to `agent fleet logs`. It lasts a few minutes at most.
        properties:
          spec:
            type: object
          status:
            description: >-
              The status of a `NodeAnswer` or a `StepOutput`. It is absent until the agent
              has claimed the call.
            nullable: true
            properties:
              message:
                default: ""
                description: Its warnings, or why it failed.
                maxLength: 2048
                type: string
              output:
                default: ""
                description: The command's standard output, in base64.
                maxLength: 1048576
                type: string
              started:
                default: false
                type: boolean
              succeeded:
                description: Absent while the command runs.
                nullable: true
                type: boolean
              truncated:
                default: false
                description: The start of the output is left out.
                type: boolean
            type: object
        required:
        - spec
        title: StepOutput
        type: object
    served: true
    storage: true
    subresources:
      status: {}
