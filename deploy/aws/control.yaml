AWSTemplateFormatVersion: "2010-09-09"
Description: What a tartfleet cluster needs once. One Linux control host, a bucket for caches, alarms, and a role for building AMIs.

Parameters:
  Vpc:
    Description: The nodes' VPC. It needs DNS support and DNS host names, as a default VPC has.
    Type: AWS::EC2::VPC::Id
  Subnet:
    Description: It must reach the internet, by a public address for each instance or by a NAT gateway.
    Type: AWS::EC2::Subnet::Id
  # Not a parameter that follows the newest AMI, with which any update could replace the host.
  Ami:
    Description: Debian 13, for the processor of InstanceType. Changing it replaces the host with an empty one.
    Type: AWS::EC2::Image::Id
  InstanceType:
    Type: String
    Default: t4g.small
  Email:
    Description: Where the alarms go.
    Type: String
    AllowedPattern: '[^@\s]+@[^@\s]+'
    ConstraintDescription: must be an email address
  MonthlyBudget:
    Description: In USD, for the whole account. It sends email, and stops nothing.
    Type: Number
    MinValue: 1
  AdmittedNetwork:
    Description: A range that may also reach the controller, such as that of your own Macs on a VPN.
    Type: String
    Default: ""
    AllowedPattern: '([\d.]+/\d+)?'
    ConstraintDescription: must be an IPv4 range, as in 10.1.0.0/16

Conditions:
  AdmitsANetwork: !Not [!Equals [!Ref AdmittedNetwork, ""]]

Resources:
  # The control host

  # Session Manager copies no files, so they come and go through here. It outlasts the stack, as it
  # has the backups.
  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      PublicAccessBlockConfiguration:
        {BlockPublicAcls: true, BlockPublicPolicy: true, IgnorePublicAcls: true, RestrictPublicBuckets: true}

  # Not AmazonSSMManagedInstanceCore, which can also read all of Parameter Store.
  SessionPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Lets an instance serve Session Manager
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action:
              - ssm:UpdateInstanceInformation
              - ssmmessages:CreateControlChannel
              - ssmmessages:CreateDataChannel
              - ssmmessages:OpenControlChannel
              - ssmmessages:OpenDataChannel
            Resource: "*"

  # Each node group's stack adds the scaler's policy for that group.
  Role:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: ec2.amazonaws.com}}
      ManagedPolicyArns: [!Ref SessionPolicy]
      Policies:
        - PolicyName: files
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - {Effect: Allow, Action: "s3:ListBucket", Resource: !GetAtt Bucket.Arn}
              - Effect: Allow
                Action: ["s3:DeleteObject", "s3:GetObject", "s3:PutObject"]
                Resource: !Sub arn:${AWS::Partition}:s3:::${Bucket}/*
        # Nodes have no rights to this bucket. They use URLs that the controller signs with these.
        - PolicyName: caches
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              # With a condition on the prefix, S3 could call a missing object forbidden.
              - {Effect: Allow, Action: "s3:ListBucket", Resource: !GetAtt CacheBucket.Arn}
              - Effect: Allow
                Action: ["s3:DeleteObject", "s3:GetObject", "s3:PutObject"]
                Resource: !Sub arn:${AWS::Partition}:s3:::${CacheBucket}/tartfleet/*

  Profile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      Roles: [!Ref Role]

  # Each node group's stack adds a rule for its nodes. Session Manager needs none.
  SecurityGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: tartfleet control host
      VpcId: !Ref Vpc

  TheNetworkReachesTheController:
    Type: AWS::EC2::SecurityGroupIngress
    Condition: AdmitsANetwork
    Properties:
      GroupId: !Ref SecurityGroup
      CidrIp: !Ref AdmittedNetwork
      IpProtocol: tcp
      FromPort: 7460
      ToPort: 7460

  Host:
    Type: AWS::EC2::Instance
    Properties:
      ImageId: !Ref Ami
      InstanceType: !Ref InstanceType
      SubnetId: !Ref Subnet
      SecurityGroupIds: [!Ref SecurityGroup]
      IamInstanceProfile: !Ref Profile
      MetadataOptions: {HttpEndpoint: enabled, HttpTokens: required, HttpPutResponseHopLimit: 1}
      BlockDeviceMappings:
        # It holds the cluster's CA, which cannot be made again, so it outlasts the instance.
        - DeviceName: /dev/xvda
          Ebs: {VolumeType: gp3, VolumeSize: 20, Encrypted: true, DeleteOnTermination: false}
      Tags:
        - {Key: Name, Value: !Ref AWS::StackName}
      UserData:
        Fn::Base64: !Sub |
          #!/bin/bash
          set -euo pipefail
          export DEBIAN_FRONTEND=noninteractive
          cd "$(mktemp -d)"
          # Debian's AMI has no agent for Session Manager.
          from='https://s3.${AWS::Region}.${AWS::URLSuffix}/amazon-ssm-${AWS::Region}/latest'
          curl -fsSO --retry 10 --retry-all-errors "$from/debian_$(dpkg --print-architecture)/amazon-ssm-agent.deb"
          apt-get -o DPkg::Lock::Timeout=600 install -y ./amazon-ssm-agent.deb
          systemctl enable --now amazon-ssm-agent

          echo 'export BUCKET=s3://${Bucket} AWS_REGION=${AWS::Region}' >/etc/profile.d/tartfleet.sh
          apt-get update
          apt-get -o DPkg::Lock::Timeout=600 install -y awscli

  # Nodes know the controller by this name, so a new host needs no change to them.
  Zone:
    Type: AWS::Route53::HostedZone
    Properties:
      Name: !Sub ${AWS::StackName}.internal
      VPCs:
        - {VPCId: !Ref Vpc, VPCRegion: !Ref AWS::Region}

  Name:
    Type: AWS::Route53::RecordSet
    Properties:
      HostedZoneId: !Ref Zone
      Name: !Sub controller.${AWS::StackName}.internal
      Type: A
      TTL: "60"
      ResourceRecords: [!GetAtt Host.PrivateIp]

  # Build caches

  # It is empty, and free, until fleet.yaml names it. It outlasts the stack, as CloudFormation cannot
  # delete a bucket that holds anything.
  CacheBucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      PublicAccessBlockConfiguration:
        {BlockPublicAcls: true, BlockPublicPolicy: true, IgnorePublicAcls: true, RestrictPublicBuckets: true}
      OwnershipControls:
        Rules: [{ObjectOwnership: BucketOwnerEnforced}]
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}
      # The controller deletes a cache that has been idle for 7 days. This rule is for what a
      # controller that has gone leaves behind. It counts from the upload, so it is much longer.
      LifecycleConfiguration:
        Rules:
          - Id: DeleteOldCaches
            Status: Enabled
            ExpirationInDays: 30
            AbortIncompleteMultipartUpload: {DaysAfterInitiation: 1}

  CacheBucketPolicy:
    Type: AWS::S3::BucketPolicy
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      Bucket: !Ref CacheBucket
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: RequireTls
            Effect: Deny
            Principal: "*"
            Action: "s3:*"
            Resource:
              - !GetAtt CacheBucket.Arn
              - !Sub arn:${AWS::Partition}:s3:::${CacheBucket}/*
            Condition: {Bool: {"aws:SecureTransport": "false"}}

  # Alarms that need nothing of tartfleet's to be running

  Budget:
    Type: AWS::Budgets::Budget
    Properties:
      Budget:
        BudgetType: COST
        TimeUnit: MONTHLY
        BudgetLimit: {Amount: !Ref MonthlyBudget, Unit: USD}
      NotificationsWithSubscribers:
        - Notification: {NotificationType: ACTUAL, ComparisonOperator: GREATER_THAN, Threshold: 50}
          Subscribers: [{SubscriptionType: EMAIL, Address: !Ref Email}]
        - Notification: {NotificationType: ACTUAL, ComparisonOperator: GREATER_THAN, Threshold: 100}
          Subscribers: [{SubscriptionType: EMAIL, Address: !Ref Email}]
        - Notification: {NotificationType: FORECASTED, ComparisonOperator: GREATER_THAN, Threshold: 100}
          Subscribers: [{SubscriptionType: EMAIL, Address: !Ref Email}]

  Alarms:
    Type: AWS::SNS::Topic
    Properties:
      Subscription: [{Protocol: email, Endpoint: !Ref Email}]

  HostIsDown:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The tartfleet control host is down. No job starts, and no Mac host is released.
      Namespace: AWS/EC2
      MetricName: StatusCheckFailed
      Dimensions: [{Name: InstanceId, Value: !Ref Host}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 2
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      # An instance that is stopped or gone reports nothing.
      TreatMissingData: breaching
      AlarmActions: [!Ref Alarms]
      OKActions: [!Ref Alarms]

  # The Mac that builds an AMI

  BuilderRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: ec2.amazonaws.com}}
      ManagedPolicyArns: [!Ref SessionPolicy]
      Policies:
        - PolicyName: pull
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action:
                  - ecr:BatchCheckLayerAvailability
                  - ecr:BatchGetImage
                  - ecr:GetAuthorizationToken
                  - ecr:GetDownloadUrlForLayer
                Resource: "*"

  BuilderProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      Roles: [!Ref BuilderRole]

Outputs:
  Instance:
    Description: The target for `aws ssm start-session`.
    Value: !Ref Host
  Bucket:
    Description: For files on their way to and from the control host.
    Value: !Sub s3://${Bucket}
  CacheBucketLine:
    Description: For the top level of fleet.yaml, so that nodes share their build caches.
    Value: !Sub "cache_bucket: {name: ${CacheBucket}, region: ${AWS::Region}}"
  BuilderProfile:
    Description: For the AMI recipe's instance_profile.
    Value: !Ref BuilderProfile
  NodeStackParameters:
    Description: For each node group's stack.
    Value: !Sub >-
      Controllers=controller.${AWS::StackName}.internal ControllerSecurityGroup=${SecurityGroup}
      ScalerRole=${Role} ControllerRole=${Role} Vpc=${Vpc}
