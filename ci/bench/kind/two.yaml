name: two
clusters: {hub: {}, spoke: {}}
steps:
  - load: {cluster: hub, images: ["${images.controllers}"]}
  - load: {cluster: spoke, images: ["${images.controllers}"]}
