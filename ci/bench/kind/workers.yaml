name: workers
clusters: {hub: {workers: 3}}
steps: []
